"""Files that hold secrets."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tick.errors import Invalid


@contextmanager
def private_file(path: Path) -> Iterator[TextIO]:
    """A file that only its owner can read. It takes the place of an older one only once it is whole."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open("w", encoding="utf-8") as stream:
                yield stream
            return
        target = path.resolve()
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".tick-")
        try:
            with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as stream:
                yield stream
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise Invalid(f"cannot write {path}: {error.strerror}") from None
