"""What the commands share: the options that choose settings, the app, and output."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tick.app import Tick
from tick.cli import exits, loading
from tick.cli.text import one_line
from tick.schedule.durations import rough_duration
from tick.schedule.times import load_zone

if TYPE_CHECKING:
    from tick.admin.commands import Admin

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS = {
    "config": ("FILE", "The settings file."),
    "database-url": ("URL", "The database, or the path of a SQLite file."),
    "app": ("MODULE:NAME", "The app that declares actions and tasks."),
}
_STYLES = {"ok": "green", "running": "cyan"} | dict.fromkeys(
    ("failed", "timeout", "lost", "invalid", "given_up", "set_aside"), "red"
)
_MOST_STYLED = 500

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def settings_options(command: F) -> F:
    """Adds the options that choose the settings. They work before the command's name too."""

    def keep(context: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta.setdefault("settings", {})[option.name] = value

    for name, (metavar, text) in reversed(_SETTINGS.items()):
        command = click.option(f"--{name}", metavar=metavar, help=text, callback=keep, expose_value=False)(command)
    return command


def given_settings() -> dict[str, Any]:
    return dict(click.get_current_context().meta.get("settings", {}))


def get_app(*, whole: bool = False) -> Tick:
    """With `whole`, an app that fails to import is an error rather than a warning."""
    app, error = loading.load(given_settings())
    if error and whole:
        raise error
    if error:
        exits.complain(f"warning: {str(error).splitlines()[0]}")
    return app


def get_admin(*, create: bool = False, whole: bool = False) -> "Admin":
    app = get_app(whole=whole)
    app.open(create=create)
    admin = app.admin
    loading.imports_done()
    return admin


def print_json(value: Mapping[str, Any] | Iterable[Any]) -> None:
    """An object whole, and a list an item to a line, as the items come."""
    if isinstance(value, Mapping):
        print(json.dumps(value, indent=2))
        return
    opening = "[\n"
    for item in value:
        sys.stdout.write(opening + json.dumps(item))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """Aligned and coloured on a terminal, and separated by tabs in a pipe."""
    lines = ([one_line(cell) for cell in row] for row in rows)
    first = list(islice(lines, _MOST_STYLED + 1))
    if not sys.stdout.isatty() or len(first) > _MOST_STYLED:
        sys.stdout.writelines("\t".join(line) + "\n" for line in chain([list(header)], first, lines))
    elif not first:
        print(empty)
    else:
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="bold")
        for title in header:
            table.add_column(title, overflow="fold" if title in ("NAME", "TASK") else "ellipsis")
        for line in first:
            table.add_row(*(Text(cell, _STYLES.get(cell, "")) for cell in line))
        Console().print(table)


def when(time: datetime | str | None, zone: str, now: datetime | None = None) -> str:
    """A time for people: in a zone, and with its distance from `now`."""
    if not time:
        return "-"
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    text = f"{time.astimezone(load_zone(zone)):%a %Y-%m-%d %H:%M:%S %Z}"
    return f"{text} ({distance(time, now)})" if now else text


def distance(time: datetime | str | None, now: datetime) -> str:
    if not time:
        return "-"
    seconds = round(((datetime.fromisoformat(time) if isinstance(time, str) else time) - now).total_seconds())
    return f"in {rough_duration(seconds)}" if seconds > 0 else f"{rough_duration(-seconds)} ago" if seconds else "now"
