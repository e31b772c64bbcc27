"""Users' text on its way to a terminal."""

import re

_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def printable(text: str) -> str:
    """Keeps tabs and line ends, drops colours, and spells out whatever else a terminal would obey."""
    text = re.sub("\x1b\\[[0-9;]*m", "", text.replace("\r\n", "\n"))
    return re.sub(_CONTROL, lambda found: repr(found[0])[1:-1], text)


def one_line(value: object) -> str:
    text = "" if value is None else str(value)
    return text if text.isprintable() else " ".join(printable(text).split())
