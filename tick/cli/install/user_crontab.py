"""This user's crontab, through the `crontab` program. Its bytes come back as they went in."""

import os
import subprocess

from tick.errors import Unavailable


def read() -> str:
    done = _crontab("-l")
    # Any other failure, taken for an empty crontab, would have the next write erase the real one.
    if done.returncode and not any(words in done.stderr.lower() for words in (b"no crontab", b"no such file")):
        raise _failure("read", done)
    return os.fsdecode(done.stdout)


def write(text: str) -> None:
    if (done := _crontab("-", os.fsencode(text))).returncode:
        raise _failure("write", done)


def _crontab(argument: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["crontab", argument], input=data, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError as error:
        raise Unavailable(f"cannot run `crontab`: {error.strerror}; install cron, or use a systemd timer") from None


def _failure(verb: str, done: subprocess.CompletedProcess[bytes]) -> Unavailable:
    reason = " ".join(os.fsdecode(done.stderr).split()) or f"exit {done.returncode}"
    return Unavailable(f"`crontab` could not {verb} your crontab: {reason}")
