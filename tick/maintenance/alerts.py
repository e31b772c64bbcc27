"""Decides what each alert channel is yet to be told, and tells it in one digest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tick.config.secrets import hide
from tick.maintenance import channels, health
from tick.maintenance.digest import MOST_ENTRIES, Digest, Entry, last_lines
from tick.maintenance.findings import Finding
from tick.model import Problem
from tick.store import problems, sent_alerts
from tick.store.health import failed_output
from tick.store.sent_alerts import Alert, key_of
from tick.tasks.context import Context

FIRST_REMINDER = timedelta(hours=1)
LONGEST_SILENCE = timedelta(hours=24)
_LEASE = 120.0

_COME_AND_GO = ("overdue", "overlong", "host_full", "no_workers")
"""These kinds may return every minute. One that returns within the hour is not called over for another hour."""

# For those, the kind of a stored alert says that its problem is over, or that it has returned.
_OVER, _RETURNED = "over", "returned"


@dataclass
class _News:
    due: list[tuple[Alert, Problem]] = field(default_factory=list)  # new, or due for a reminder
    recovered: list[Alert] = field(default_factory=list)
    dropped: list[Alert] = field(default_factory=list)  # forgotten without a word
    refused_before: bool = False

    @property
    def worth_telling(self) -> bool:
        return bool(self.due or self.recovered or self.refused_before)


def tell(context: Context, urls: Mapping[str, str]) -> dict[str, str]:
    """Sends these channels their news. Returns what went wrong, by the channel's key."""
    db, news = context.db, _all_news(context, urls, health.judge(context, alerting=True))
    if not any(each.worth_telling for each in news.values()):
        if dropped := [alert for each in news.values() for alert in each.dropped]:
            sent_alerts.write(db, [], dropped)
        return {}

    from tick.store import leases

    with leases.temporary(db, _LEASE) as token:
        if not leases.acquire(db, token, ["alerts"]):
            return {}
        # Another tick may have told it all in the meantime, from a later view than ours.
        verdict = health.judge(context)
        news = _all_news(context, urls, verdict)
        return _deliver(context, urls, news, verdict.now) if leases.renew(db, token, _LEASE) else {}


def _all_news(context: Context, urls: Mapping[str, str], verdict: health.Verdict) -> dict[str, _News]:
    if verdict.silenced_until:
        return {}
    findings = {key_of(f"{each.problem.kind}:{each.problem.subject}"): each for each in verdict.findings}
    refusing = {note.subject for note in problems.noted(context.db) if note.kind == "channel"}
    news = {key: _news(key, findings, sent_alerts.read(context.db, key), verdict.now) for key in urls}
    for key in refusing & news.keys():
        news[key].refused_before = True
    return news


def _news(channel: str, findings: Mapping[str, Finding], told: Mapping[str, Alert], now: datetime) -> _News:
    news = _News()
    for key, finding in findings.items():
        problem, last = finding.problem, told.get(key)
        # A run's end is timed by its host, so it may lie a moment after the database's present.
        alert = Alert(channel, key, problem.kind, problem.message, max(now, finding.failed_at or now), 1)
        if not finding.alert:
            # One-offs whose failure has merely grown old have not recovered, and the next failure is news again.
            if last and problem.kind == "abandoned" and not problem.serious:
                news.dropped.append(last)
        elif last is None:
            news.due.append((alert, problem))
        elif last.kind == _OVER:
            news.due.append((alert._replace(kind=_RETURNED), problem))
        elif _reminder_due(last, finding, now):
            news.due.append((alert._replace(kind=last.kind, sent_count=last.sent_count + 1), problem))
    for key, last in told.items():
        if key not in findings and (last.kind not in (_OVER, _RETURNED) or now - last.sent_at >= FIRST_REMINDER):
            (news.dropped if last.kind == _OVER else news.recovered).append(last)
    return news


def _reminder_due(last: Alert, finding: Finding, now: datetime) -> bool:
    if finding.failed_at and finding.failed_at <= last.sent_at:
        return False
    return now - last.sent_at >= min(FIRST_REMINDER * 2 ** min(last.sent_count - 1, 10), LONGEST_SILENCE)


def _deliver(context: Context, urls: Mapping[str, str], news: Mapping[str, _News], now: datetime) -> dict[str, str]:
    db, settings, failures = context.db, context.settings, {}
    digests = {key: _digest(context, each) for key, each in news.items() if each.worth_telling}
    for key in news.keys() - digests.keys():
        sent_alerts.write(db, [], news[key].dropped)
    for key, cause in channels.send_all({key: (urls[key], digests[key]) for key in digests}):
        if cause:
            name = f"alert channel {settings.alerts.index(urls[key]) + 1} ({urls[key].partition(':')[0][:20]}://)"
            failures[key] = f"{name} of {settings.host} {cause}"
        else:
            _mark_sent(context, news[key], now)
        if cause or news[key].refused_before:
            problems.put(db, "channel", key, failures.get(key))
    return failures


def _mark_sent(context: Context, news: _News, now: datetime) -> None:
    may_return = (*_COME_AND_GO, _RETURNED)
    keep = [alert for alert, _ in news.due]
    keep += [alert._replace(kind=_OVER, sent_at=now) for alert in news.recovered if alert.kind in may_return]
    forget = [alert for alert in news.recovered if alert.kind not in may_return]
    sent_alerts.write(context.db, keep, forget + news.dropped)


def _digest(context: Context, news: _News) -> Digest:
    settings = context.settings
    entries: list[Entry] = []
    secrets = [settings.admin_password, settings.viewer_password, settings.ping_password]
    secrets += [settings.heartbeat_url, *settings.alerts]
    for alert, problem in sorted(news.due, key=lambda due: due[0].sent_count > 1):
        output = None
        if problem.task and problem.kind in ("failing", "abandoned") and len(entries) < MOST_ENTRIES:
            output = failed_output(context.db, problem.task)
        message = ("Still: " if alert.sent_count > 1 else "") + alert.message
        entries.append(Entry(hide(message, secrets), last_lines(hide(output or "", secrets))))
    entries += [Entry(f"Recovered. It was: {hide(alert.message, secrets)}") for alert in news.recovered]
    return Digest(settings.host, entries, len(news.due))
