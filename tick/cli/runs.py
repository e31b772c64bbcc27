"""`tick trigger`, `retry`, `cancel` and `wake`."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from tick.admin.views import run_view
from tick.cli import exits
from tick.cli.common import get_admin, json_option, print_json, settings_options
from tick.cli.filters import failed_filter, failed_options, only_argument
from tick.cli.text import printable
from tick.cli.tick_now import show_log
from tick.errors import Invalid, NeedsForce
from tick.maintenance import findings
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
@click.argument("words", metavar="RUN | --failed [NAME]…", nargs=-1)
@click.option("--force", is_flag=True, help="Retry a run that succeeded, or that a later run has put right.")
@failed_options
@json_option
@settings_options
def retry(words: Sequence[str], force: bool, failed: bool, dry_run: bool, as_json: bool, **flags: Any) -> int:
    """Run a past run's slot again, now and here; or, with --failed, requeue failed one-offs for the ticks."""
    if failed:
        admin = get_admin()
        count = admin.retry_failed(failed_filter(admin, words, flags), dry_run=dry_run)
        if as_json:
            print_json({"count": count, "dry_run": dry_run})
        else:
            print(f"{'Would requeue' if dry_run else 'Requeued'} {findings.count(count, 'failed one-off')}.")
        return exits.OK
    word = only_argument(words, "the id of one run", flags | {"dry_run": dry_run}).strip()
    if not word.isdecimal():
        raise Invalid(f"{word!r} is not the id of a run; for a failed one-off of that name, add --failed")
    admin = get_admin()
    try:
        return _watch(lambda **callbacks: admin.retry(int(word), force=force, **callbacks), as_json)
    except NeedsForce as error:
        raise NeedsForce(f"{error}; pass --force if you want that") from None


def _watch(start: Callable[..., Run], as_json: bool) -> int:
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
