r"""Lets a PostgreSQL database whose encoding is not UTF-8 hold any text.

A character that the encoding lacks is stored as JSON's escape for it, such as \u20ac, and is read back as the
character. Parameters and results therefore stay valid JSON for other programs too.
"""

import codecs
import json
import re
from typing import Any

from psycopg.types.string import StrBinaryDumper, StrDumperUnknown, TextLoader

# A doubled backslash is matched too, so that its second half does not begin an escape.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(?!d[89a-f])[0-9a-f]{4}")


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("tick_escape", _escape)


def escape_missing_characters(connection: Any, encoding: str) -> None:
    # Python and PostgreSQL agree on what the one-byte encodings hold. With the others, only ASCII is certain.
    one_byte = encoding.startswith(("LATIN", "WIN", "ISO_8859", "KOI8"))
    codec = encoding.replace("WIN", "cp").replace("KOI8", "koi8_") if one_byte else "ascii"

    def stored(text: str) -> str:
        return text.encode(codec, "tick_escape").decode(codec)

    def unescaped(match: re.Match[str]) -> str:
        character: str = json.loads(f'"{match[0]}"')
        return character if stored(character) == match[0] else match[0]

    class BinaryDumper(StrBinaryDumper):
        def dump(self, obj: str) -> Any:
            return super().dump(stored(obj))

    class Dumper(StrDumperUnknown):
        def dump(self, obj: str) -> Any:
            return super().dump(stored(obj))

    class Loader(TextLoader):
        def load(self, data: Any) -> str:
            return _ESCAPE.sub(unescaped, str(super().load(data)))

    for dumper in (BinaryDumper, Dumper):  # The last one becomes the default.
        connection.adapters.register_dumper(str, dumper)
    for kind in ("text", "varchar"):
        connection.adapters.register_loader(kind, Loader)
