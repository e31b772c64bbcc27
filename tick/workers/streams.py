"""A worker's standard output and error, and the logging that an app gets when it has set up none."""

import io
import logging
import os
import sys
from collections.abc import Collection

from tick.workers.current import run_of_context


class _Stream(io.TextIOWrapper):
    """Sends each write to the run that made it. Log handlers keep this object, so it lasts as long as the worker."""

    def write(self, text: str) -> int:
        run = run_of_context.get()
        if run is None or run._write is None or not isinstance(text, str):
            return super().write(text)
        run._write(text)
        return len(text)

    def close(self) -> None:
        if not self.closed:
            self.flush()


def redirect(output: int) -> None:
    """Points standard output and error at the pipe that the guardian reads."""
    for name, fd in (("stdout", 1), ("stderr", 2)):
        os.dup2(output, fd)
        binary = open(fd, "wb", closefd=False)  # noqa: SIM115
        stream = _Stream(binary, encoding="utf-8", errors="backslashreplace", line_buffering=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


class _OwnInfo(logging.Handler):
    """Prints what Python prints without any set-up, and also the INFO lines of the app's own modules."""

    def __init__(self, packages: Collection[str]) -> None:
        super().__init__(logging.INFO)
        self._packages = packages
        self._standard = os.path.dirname(os.__file__)

    def emit(self, record: logging.LogRecord) -> None:
        package, path = record.name.partition(".")[0], record.pathname
        installed = "-packages" + os.sep in path or path.startswith(self._standard) or package == "tick"
        if record.levelno >= logging.WARNING or package in self._packages or not installed:
            try:
                sys.stderr.write(f"{self.format(record)}\n")
            except Exception:
                self.handleError(record)


def show_own_info(packages: Collection[str]) -> None:
    """The handler of last resort is used only where a record finds no other, so a later set-up still takes effect."""
    if not logging.root.handlers and logging.root.level == logging.WARNING:
        logging.root.setLevel(logging.INFO)
        logging.lastResort = _OwnInfo(packages)
