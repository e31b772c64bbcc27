"""The options of `tick run`."""

from typing import Any

import click

from tick.cli.common import given_settings, json_option, settings_options
from tick.cli.tick_now import tick_now


@click.command()
@click.option("--workers", metavar="N", help="Most tasks at once.")
@click.option("--budget", metavar="DURATION", help="Claim nothing more after this long.")
@click.option("--once", is_flag=True, help="Do not stay for intervals and retries shorter than a minute.")
@click.option("-v", "--verbose", is_flag=True, help="Print every run.")
@click.option("--trigger", type=click.Choice(["cron", "ping", "button"]), help="What history says started this tick.")
@json_option
@settings_options
def run(workers: str | None, budget: str | None, **flags: Any) -> int:
    """Run what is due, and exit."""
    return tick_now(given_settings() | {"workers": workers, "budget": budget}, **flags)
