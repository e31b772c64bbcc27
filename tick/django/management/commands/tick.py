"""`manage.py tick`."""

import os
from argparse import REMAINDER, ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from tick.cli import exits, run_command
from tick.django.loading import ONLY_SET_UP
from tick.django.project import IMPORT_NAME

_DJANGOS_OPTIONS = ("--settings", "--pythonpath")


class Command(BaseCommand):
    help = "Run scheduled and enqueued tasks, and look after them. `manage.py tick --help` lists the commands."
    requires_system_checks = ()

    def run_from_argv(self, argv: Sequence[str]) -> None:
        """The words go to tick's own parser. It also ends the process as the `tick` command does, which is quicker."""
        if ONLY_SET_UP not in argv:
            code = _run(list(_without_djangos_options(argv[2:])))
            exits.wind_up()
            os._exit(code)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER, metavar="COMMAND", help="Any of tick's commands.")

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        with redirect_stdout(self.stdout._out), redirect_stderr(self.stderr._out):
            code = _run(list(args))
        if code:
            raise CommandError(f"tick {' '.join(args[:1])} exited with {code}", returncode=code)


def _without_djangos_options(words: Sequence[str]) -> Iterator[str]:
    """Django has acted on these already. What follows `--` is a command of the user's."""
    rest = iter(words)
    for word in rest:
        if word == "--":
            yield from (word, *rest)
        elif word in _DJANGOS_OPTIONS:
            next(rest, None)
        elif word.partition("=")[0] not in _DJANGOS_OPTIONS:
            yield word


def _run(words: list[str]) -> int:
    with _naming_the_app():
        return run_command(words)


@contextmanager
def _naming_the_app() -> Iterator[None]:
    before = os.environ.get("TICK_APP")
    os.environ["TICK_APP"] = IMPORT_NAME
    try:
        yield
    finally:
        del os.environ["TICK_APP"]
        os.environ.update({} if before is None else {"TICK_APP": before})
