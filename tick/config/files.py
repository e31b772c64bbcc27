"""Reads the files that hold settings and variables."""

from io import StringIO
from pathlib import Path

from tick.errors import BadSettings


def read_text(file: Path, kind: str) -> str:
    """`kind` is what an error calls the file."""
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadSettings(f"cannot read the {kind} {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"the {kind} {file} is not UTF-8; save it in that encoding") from None


def read_env_file(file: Path) -> dict[str, str]:
    """The variables of a file of NAME=value lines, without `$` expansion."""
    from dotenv.parser import parse_stream

    variables = {}
    for line in parse_stream(StringIO(read_text(file, "env_file"))):
        if line.error or "\0" in line.original.string or "=" in (line.key or ""):
            raise BadSettings(f"line {line.original.line} of the env_file {file} cannot be read; write NAME=value")
        if line.key and line.value is not None:
            variables[line.key] = line.value
    return variables
