"""The crontab format, read and written as Debian's cron means it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tick.errors import Invalid

_VARIABLE = re.compile(r"""([^\s="'*@][^\s=]*|"[^"=]+"|'[^'=]+')[ \t]*=[ \t]*(.*)""")
_MISLEADING = re.compile(r"""\s*(?:(?:HOME|TICK_\w+)\s*=|MAILTO\s*=[\s"']*$)""")
_RUNS_TICK = re.compile(r"""(?:^|[\s/])tick['"]?(?:\s+--[\w-]+[=\s](?:'[^']*'|\S+))*\s+run(?![\w./-])""")

# Comments that describe no job: a file's own header, the legend of the columns, and lines that were switched off.
_NO_DESCRIPTION = re.compile(
    r"!|HEADER:|DO NOT EDIT|\((/tmp/|Cron version|- inst)|(Begin|End) Whenever|/etc/cron\S*:"
    r"|[|.][-|\s]|[│┌└+]\s*[-─│|]|(?i:m(in(ute)?)?\s+h(our|r)?\s)"
    r"|[A-Za-z_]\w*\s*=|@[a-z]+\s|([0-9*][\w*/,-]*\s+){3}[\w*/,-]+\s+[\w*/,-]+(\s|$)"
)
_MOST_COMMENT_LINES = 20


@dataclass(frozen=True)
class Entry:
    """A line that runs something."""

    number: int
    schedule: str
    user: str | None
    command: str
    stdin: str | None
    variables: Mapping[str, str]
    comment: str  # the lines just above it that say what it is for, joined


def split_input(text: str) -> tuple[str, str | None]:
    """The command that the shell gets, and its standard input."""
    end = next((found.start() for found in re.finditer(r"\\.|%", text) if found[0] == "%"), len(text))
    command = re.sub(r"\\([\\%])", r"\1", text[:end])
    stdin = re.sub(r"\\?%", lambda found: "\n" if found[0] == "%" else "%", text[end + 1 :])
    # Cron overlooks backslashes when it decides whether the input lacks a final newline.
    unfinished = stdin.rstrip("\\")[-1:] not in ("", "\n")
    return command, stdin + "\n" * unfinished or None


def runs_tick(line: str) -> bool:
    return not line.lstrip().startswith("#") and bool(_RUNS_TICK.search(line))


def lines_of(text: str) -> list[str]:
    # Not splitlines(): a form feed or U+2028 is part of a command.
    return text.removesuffix("\n").split("\n") if text else []


def parse(text: str, *, system: bool) -> tuple[list[Entry], dict[int, str]]:
    """The entries, and what is wrong with each line that cannot be read. Schedules are not judged here."""
    entries, mistakes = [], {}
    variables: dict[str, str] = {}
    above: list[str] = []
    for number, line in enumerate(map(_trimmed, lines_of(text)), 1):
        if line.startswith("#"):
            words = line.strip("# \t")
            above = [] if _NO_DESCRIPTION.match(words) else [*above[:_MOST_COMMENT_LINES], words]
            continue
        comment, above = _joined(above), []
        if not line:
            continue
        try:
            if "\0" in line:
                raise Invalid("it holds a NUL character; save the file as plain UTF-8 text")
            if setting := _VARIABLE.fullmatch(line):
                variables = variables | {setting[1].strip("\"'"): _value(setting[1], setting[2])}
            else:
                entries.append(_entry(number, line, system, variables, comment))
        except Invalid as error:
            mistakes[number] = str(error)
    return entries, mistakes


def _joined(comments: list[str]) -> str:
    """Without rules of dashes, and without the label that a configuration manager puts before its name for a job."""
    text = " ".join(line.strip("-=*_~ ") for line in comments if re.search(r"[^\W_]", line))
    return " ".join(re.sub(r"^(Ansible|Puppet Name|Chef Name):", "", text).split())


def _trimmed(line: str) -> str:
    """Without the blanks round it, but for one that a backslash protects."""
    text = line.rstrip(" \t\xa0")
    escaped = (len(text) - len(text.rstrip("\\"))) % 2
    return line[: len(text) + escaped].lstrip()


def _value(name: str, text: str) -> str:
    if not text.startswith(("'", '"')):
        return text
    if text.find(text[0], 1) != len(text) - 1:
        raise Invalid(f"the quote that opens the value of {name} must close at the end of the line, and only there")
    return text[1:-1].rstrip(" \t")


def _entry(number: int, line: str, system: bool, variables: Mapping[str, str], comment: str) -> Entry:
    if not re.match(r"[0-9*@?]", line):
        raise Invalid(f"it starts with {line[0]!r}, and is neither a comment, NAME=value, nor a schedule and a command")
    times = 1 if line.startswith("@") else 5
    *fields, rest = re.split(r"[ \t]+", line, maxsplit=times + system)
    command, stdin = split_input(rest)
    if len(fields) < times + system or not command.strip():
        needed = ("an @ word" if times == 1 else "five time fields") + (", a user" if system else "")
        raise Invalid(f"it needs {needed} and a command")
    user = fields[-1] if system else None
    if user and not re.fullmatch(r"\w[\w.@-]*\$?", user):
        raise Invalid(f"{user!r} is not a user's name; leave out --system if the file has no user column")
    return Entry(number, " ".join(fields[:times]), user, command, stdin, variables, comment)


def without(text: str, numbers: Collection[int]) -> str:
    return "".join(f"{line}\n" for number, line in enumerate(lines_of(text), 1) if number not in numbers)


def with_line(text: str, line: str) -> str:
    """Adds a line at the end, or else ahead of the first variable that would mislead a tick or drop its mail."""
    lines = lines_of(text)
    if line in map(str.strip, lines):
        return text
    misleading = (index for index, each in enumerate(lines) if _MISLEADING.match(each))
    lines.insert(next(misleading, len(lines)), line)
    return "".join(f"{each}\n" for each in lines)
