"""`tick next`."""

from collections.abc import Sequence
from datetime import UTC, datetime

import click

from tick.cli.common import get_app, json_option, print_json, settings_options, when
from tick.errors import BadSettings
from tick.schedule.cron import Cron
from tick.schedule.times import local_zone, parse_time


@click.command("next")
@click.argument("expression", metavar="EXPR", nargs=-1, required=True)
@click.option("--tz", "zone", metavar="ZONE", help="By default, the zone that a new task would get.")
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=5, help="How many times.  [default: 5]")
@click.option("--after", metavar="TIME", default="now", help="Count from this time.")
@json_option
@settings_options
def next_times(expression: Sequence[str], zone: str | None, count: int, after: str, as_json: bool) -> None:
    """Show a cron expression in words, and its next times."""
    cron, now = Cron(" ".join(expression), zone or _default_zone()), datetime.now(UTC)
    times = [cron.next_after(parse_time(after, cron.timezone, now))]
    while len(times) < count:
        times.append(cron.next_after(times[-1]))
    if as_json:
        print_json(time.isoformat() for time in times)
        return
    print(f"{cron.describe()} ({cron.timezone})")
    for each in times:
        print(" ", when(each, cron.timezone, now))


def _default_zone() -> str:
    app = get_app()
    try:
        return app.settings.timezone or app.admin.timezone
    except BadSettings:  # there is no database yet
        return local_zone()
