"""Commands that start and stop runs."""

import logging
import sys
from collections.abc import Callable

import click

from tick.cli import exits
from tick.cli.common import get_admin, json_option, print_json, settings_options
from tick.cli.text import printable
from tick.cli.tick_now import show_log
from tick.model import Run, Status
from tick.schedule.durations import rough_duration


@click.command()
@click.argument("name")
@json_option
@settings_options
def trigger(name: str, as_json: bool) -> int:
    """Run a task now, here, and show its output."""
    admin = get_admin()
    return _watch(lambda **callbacks: admin.trigger(name, **callbacks), as_json)


@click.command()
@click.argument("run_id", metavar="RUN", type=int)
@json_option
@settings_options
def retry(run_id: int, as_json: bool) -> int:
    """Run a past run's slot again, now and here."""
    admin = get_admin()
    return _watch(lambda **callbacks: admin.retry(run_id, **callbacks), as_json)


def _watch(start: Callable[..., Run], as_json: bool) -> int:
    from tick.admin.views import run_view

    show_log(logging.CRITICAL)  # the outcome is printed below
    finished = start() if as_json else start(on_output=_pass_on)
    if as_json:
        print_json(run_view(finished))
    else:
        error = f": {printable(finished.error).rstrip()}" if finished.error else ""
        took = rough_duration(finished.duration or 0)
        print(f"{finished.task}: run {finished.id} {finished.status} after {took}{error}", file=sys.stderr)
    return exits.OK if finished.status in (Status.OK, Status.SKIPPED) else exits.FAILED


def _pass_on(data: bytes) -> None:
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has seen enough, which is no reason to cut the run off
        exits.discard_output()


@click.command()
@click.argument("name")
@settings_options
def cancel(name: str) -> None:
    """Stop a task's run, on whichever host, or withdraw a waiting one-off."""
    running = get_admin().cancel(name)
    print(f"{name} is being stopped." if running else f"{name} is withdrawn.")


@click.command()
@click.argument("name")
@settings_options
def wake(name: str) -> None:
    """Have the next tick run a task, without shifting its schedule."""
    admin = get_admin()
    task = admin.task(name)
    admin.wake(name)
    print(f"{task.name} is due now." if task.mode == "auto" else f"{task.name} is {task.mode}, so it sleeps on.")
