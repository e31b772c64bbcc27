"""Decides what each alert channel is yet to be told, and tells it in one digest."""

from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import blake2b

from tick.maintenance import channels, health
from tick.model import Problem
from tick.store import leases, meta
from tick.store.meta import Alert
from tick.tasks.context import Context

FIRST_REMINDER = timedelta(hours=1)
LONGEST_SILENCE = timedelta(hours=24)
_LEASE = 300.0
_MOST_LINES = 50


def notify(context: Context, report: Callable[[str], None]) -> None:
    db, urls = context.db, {_key(url): url for url in context.settings.alerts}
    verdict = health.judge(context, alerting=True)
    if verdict.silenced_until or not any(any(_news(c, verdict, meta.alerts(db))) for c in urls):
        return
    with leases.temporary(db, _LEASE) as token:
        if not leases.acquire(db, token, ["alerts"]):
            return
        # Another tick may have told it all in the meantime, from a later view than ours.
        verdict, told = health.judge(context, alerting=True), meta.alerts(db)
        for channel, url in urls.items():
            due, over = _news(channel, verdict, told)
            if not (due or over) or not leases.renew(db, token, _LEASE):
                continue
            recovered = [alert for alert in over if alert.kind != "abandoned"]
            if (due or recovered) and (failure := channels.send(url, *_digest(context.settings.host, due, recovered))):
                report(failure)
            else:
                meta.mark_alerts(db, due, over)


def _key(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def _news(channel: str, verdict: health.Verdict, alerts_sent: list[Alert]) -> tuple[list[Alert], list[Alert]]:
    """What is new or due for a reminder, and what is over."""
    told = {alert.problem: alert for alert in alerts_sent if alert.channel == channel}
    wrong = {_key(f"{p.kind}:{p.subject}"): p for p in verdict.problems if p.kind in health.ALERTED}
    due = [
        Alert(channel, key, problem.kind, problem.message, verdict.now, told[key].sent_count + 1 if key in told else 1)
        for key, problem in wrong.items()
        if key not in told or _reminder_due(told[key], problem, verdict.now)
    ]
    return due, [alert for key, alert in told.items() if key not in wrong]


def _reminder_due(alert: Alert, problem: Problem, now: datetime) -> bool:
    if problem.kind == "abandoned" and problem.message == alert.message:
        return False  # nothing more has failed, and a one-off that is gone cannot recover
    return now - alert.sent_at >= min(FIRST_REMINDER * 2 ** min(alert.sent_count - 1, 10), LONGEST_SILENCE)


def _digest(host: str, due: list[Alert], recovered: list[Alert]) -> tuple[str, str, bool]:
    lines = [("Still: " if alert.sent_count > 1 else "") + alert.message for alert in due]
    lines += [f"Recovered. It was: {alert.message}" for alert in recovered]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"… and {len(lines) - _MOST_LINES} more; see `tick status`."]
    counts = [f"{len(due)} problem{'s' * (len(due) > 1)}"] * bool(due) + [f"{len(recovered)} recovered"] * bool(
        recovered
    )
    return f"tick on {host}: {', '.join(counts)}", "\n".join(lines), bool(due)
