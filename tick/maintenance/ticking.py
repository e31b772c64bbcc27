"""Checks that ticks come, and that they can do their job."""

from collections.abc import Iterator
from contextlib import suppress

from tick.errors import Invalid
from tick.maintenance import app_import
from tick.maintenance.failing import period
from tick.maintenance.findings import Finding, Snapshot, count
from tick.model import Problem, Spec
from tick.schedule.durations import rough_duration
from tick.store import health, problems
from tick.tasks.context import Context

REGULAR_TRIGGERS = ("cron", "ping", "forever")
"""Triggers that are expected to go on. A program that calls `app.run()` may or may not."""

_BY_HAND = ("button", "terminal")
_STOPPED_NAMED = 10


def of_triggers(seen: Snapshot) -> Iterator[Finding]:
    automatic = [host for host in seen.hosts if host.trigger not in _BY_HAND]
    if not automatic:
        message = f"no tick has come yet{', except by hand' * bool(seen.hosts)}"
        advice = "add `tick install`'s line to a crontab, or have a service call /ping"
        yield Finding(Problem("no_tick", "", f"{message}; {advice}"))
    elif (last := automatic[0]).last_tick_at < seen.late:
        message = f"no tick has come for {seen.since(last.last_tick_at)}{', except by hand' * bool(seen.live)}"
        yield Finding(Problem("no_tick", "", f"{message}; the last was by {last.trigger} on {last.host}"))
    else:
        yield from _of_stopped_hosts(seen)


def _of_stopped_hosts(seen: Snapshot) -> Iterator[Finding]:
    latest = {(h.host, h.trigger): h for h in reversed(seen.hosts) if h.trigger in REGULAR_TRIGGERS and h.gap}
    ticking = {(host.host, host.trigger) for host in seen.live}
    stopped = [host for key, host in latest.items() if key not in ticking]
    for host in stopped[-_STOPPED_NAMED:]:
        message = f"{host.trigger} on {host.host} has not ticked for {seen.since(host.last_tick_at)}"
        yield Finding(Problem("host_stopped", f"{host.host}/{host.trigger}", message, serious=False))
    if earlier := stopped[:-_STOPPED_NAMED]:
        message = f"{count(len(earlier), 'other host')} stopped ticking before those"
        yield Finding(Problem("host_stopped", "", message, serious=False))


def of_import(context: Context, seen: Snapshot) -> Iterator[Finding]:
    """This process's own failure to import the app. Those that ticks met are among the notes."""
    subject = problems.origin(context.settings)
    if not context.import_error or any((note.kind, note.subject) == ("import", subject) for note in seen.notes):
        return
    message, failed_at = app_import.describe(context), app_import.imported_at(context, seen.now)
    if any(host.app and host.last_tick_at > failed_at for host in seen.hosts):
        message = f"ticks have imported the app since this process failed to, so restart it: {message}"
        yield Finding(Problem("import", "", message, serious=False))
    else:
        yield Finding(Problem("import", subject, message))


def of_notes(seen: Snapshot) -> Iterator[Finding]:
    for note in seen.notes:
        yield Finding(Problem(note.kind, note.subject, note.message), alert=note.kind != "channel")


def of_sparseness(context: Context, seen: Snapshot) -> Iterator[Finding]:
    gap = min((host.gap for host in seen.live if host.gap and host.trigger in REGULAR_TRIGGERS), default=0)
    if gap < 90:
        return
    total, example = 0, ""
    for cron, every, how_many, name in health.schedules(context.db):
        with suppress(Invalid, TypeError):  # the row may have been written by SQL
            if period(Spec(cron=cron, every=every), seen.now) < gap * 0.8:
                total, example = total + how_many, name
    if total:
        others = f" and {count(total - 1, 'other')}" if total > 1 else ""
        message = f"ticks come only every {rough_duration(gap)}, which is too sparse for {example}{others}"
        yield Finding(Problem("sparse", "", message, serious=False, task=example))
