"""`tick status` and `tick silence`."""

from collections.abc import Sequence

import click

from tick.admin.views import verdict_view
from tick.cli import exits
from tick.cli.common import distance, get_admin, json_option, print_json, print_table, settings_options, when
from tick.cli.text import one_line


@click.command()
@json_option
@settings_options
def status(as_json: bool) -> int:
    """Say whether everything is fine, and if not, why. Exits with 1 if it is not."""
    admin = get_admin()
    verdict, db = admin.status(), admin.context.db
    if as_json:
        print_json(verdict_view(verdict) | {"database": db.settings.safe_url, "strategy": db.strategy})
    else:
        print("Everything is fine." if verdict.healthy else "Something needs attention.")
        for problem in verdict.problems:
            print(f"  {'problem' if problem.serious else 'warning'}: {one_line(problem.message)}")
        if verdict.silenced_until:
            print(f"  alerts are held back until {when(verdict.silenced_until, admin.timezone)}")
        print(f"Database: {db.settings.safe_url} ({db.can.server}; claims by {db.strategy})")
        if verdict.hosts:
            ticks = [(h.host, h.app or "-", h.trigger, distance(h.last_tick_at, verdict.now)) for h in verdict.hosts]
            print_table(("HOST", "APP", "TRIGGER", "LAST TICK"), ticks, empty="")
    return exits.OK if verdict.healthy else exits.FAILED


@click.command()
@click.argument("duration", nargs=-1, required=True)
@settings_options
def silence(duration: Sequence[str]) -> None:
    """Hold alerts back for a while, such as 2h. `off` ends that."""
    admin, text = get_admin(), " ".join(duration)
    until = admin.silence(0 if text.strip().lower() == "off" else text)
    print(f"Alerts are held back until {when(until, admin.timezone)}." if until else "Alerts are sent again.")
