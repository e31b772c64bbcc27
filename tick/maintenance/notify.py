"""What a tick tells the outside. Most ticks have nothing to tell, so the rest is imported late."""

from collections.abc import Callable

from tick.model import Report
from tick.tasks.context import Context


def alert(context: Context, report: Callable[[str], None]) -> None:
    """Sends the alerts that are due. `report` is told of a channel that fails."""
    if context.settings.alerts:
        from tick.maintenance import alerts

        alerts.notify(context, report)


def beat(context: Context, tick: Report, report: Callable[[str], None]) -> None:
    """Calls the heartbeat URL after a tick in which nothing failed."""
    if (url := context.settings.heartbeat_url) and tick.ok:
        from tick.maintenance import channels

        if failure := channels.beat(url):
            report(failure)
