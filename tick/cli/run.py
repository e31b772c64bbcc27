"""The options of `tick run`."""

from typing import Any

import click

from tick.cli.common import given_settings, json_option, settings_options
from tick.cli.tick_now import tick_now
from tick.errors import Invalid

_TRIGGERS = click.Choice(["cron", "ping", "button", "forever"])


@click.command()
@click.option("--workers", metavar="N", help="Most worker processes at once.")
@click.option("--budget", metavar="DURATION", help="Claim nothing more after this long.")
@click.option("--once", is_flag=True, help="Do not stay for short intervals, retries, places or rates.")
@click.option("--stay", is_flag=True, help="Take new work as it comes, until the next tick takes over.")
@click.option("--forever", is_flag=True, help="Start a staying tick every minute, where there is no cron.")
@click.option(
    "--reload", is_flag=True, help="With --forever, start a new tick when a source or settings file is saved."
)
@click.option("-v", "--verbose", is_flag=True, help="Print every run.")
@click.option("--trigger", type=_TRIGGERS, help="What history says started this tick.")
@json_option
@settings_options
def run(workers: str | None, budget: str | None, stay: bool, forever: bool, reload: bool, **flags: Any) -> int:
    """Run what is due, and exit."""
    if forever or reload:
        from tick.cli.forever import run_forever

        return run_forever(given_settings(), forever=forever, reload=reload, once=flags["once"])
    if stay and flags["once"]:
        raise Invalid("--once and --stay are both given; choose one")
    return tick_now(given_settings() | {"workers": workers, "budget": budget, "stay": stay or None}, **flags)
