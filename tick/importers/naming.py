"""A readable word for a shell line. Arguments may be passwords, so only the names of programs are used."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import PurePosixPath

_PREPARATIONS = r"cd|\[\[?|test|command|sleep|export|source|\.|set|umask|ulimit|for|case|fi|done|esac|\}"
_PREFIXES = r"(?s)\w+=.*|[{!]|if|then|else|elif|while|do|exec|(.*/)?(env|nice|ionice|nohup|time|timeout|chronic|flock)"
_WRAPPER_ARGUMENTS = r"-\w{1,3}|[0-9]+[smhd]?|.*\.lock|.*/lock/.*"
_INTERPRETERS = r"(python|php|perl|ruby|node|bash|sh)[0-9.]*"
_SCRIPT = r"[\w./ -]+\.(py|php|pl|rb|js|sh)|([\w./ -]*/)?(artisan|console)"
_WITH_VERBS = r"manage|django-admin|artisan|console|rake|rails|git|make|docker|systemctl|certbot|restic|borg|wp"


def name_for(command: str) -> str:
    for words in _simple_commands(command):
        while words and re.fullmatch(f"{_PREFIXES}|{_WRAPPER_ARGUMENTS}", words[0]):
            words = words[1:]
        if not words or re.fullmatch(_PREPARATIONS, words[0]):
            continue
        program, *rest = words
        if re.fullmatch(_INTERPRETERS, PurePosixPath(program).name) and rest and re.fullmatch(_SCRIPT, rest[0]):
            program, *rest = rest
        name = PurePosixPath(program).stem
        if re.fullmatch(_WITH_VERBS, name) and rest and re.fullmatch(r"[a-z][a-z_:-]*", rest[0]):
            name += f"-{rest[0]}"
        return "-".join(re.findall(r"\w+", name.lower()))[:40] or "job"
    return "job"


def _simple_commands(command: str) -> Iterator[list[str]]:
    # What is substituted may be part of a variable's value, and is never the point of the line.
    lexer = shlex.shlex(re.sub(r"\$\([^()]*\)|`[^`]*`", "_", command[:2000]), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split, lexer.commenters = True, ""
    with suppress(ValueError):  # an unclosed quote is for the shell to complain of
        for separator, words in groupby(lexer, lambda word: bool(re.fullmatch(r"[;&|()]+", word))):
            if not separator:
                yield list(words)
