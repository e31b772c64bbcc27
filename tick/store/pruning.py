"""Deletes what `prunable.py` found. Each row is named by its key, and goes only if it is still as old."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from tick.model import Hold
from tick.store import problems
from tick.store.database import Tx, writing
from tick.store.tables import alert, host, key, rate, run, task, version_seen


@writing
def delete_runs(tx: Tx, ids: Sequence[int]) -> None:
    tx.execute(run.delete().where(tx.among(run.c.id, ids)))


@writing
def delete_failed(tx: Tx, ids: Sequence[int], before: datetime) -> None:
    old = (task.c.hold == Hold.FAILED.value, task.c.next_run_at < before, task.c.token.is_(None))
    tx.execute(task.delete().where(tx.among(task.c.id, ids), *old))


@writing
def delete_keys(tx: Tx, keys: Sequence[tuple[str, str]], now: datetime) -> None:
    for kind in sorted({kind for kind, _ in keys}):
        names = tx.among(key.c.name, [name for its_kind, name in keys if its_kind == kind])
        tx.execute(key.delete().where(key.c.kind == kind, names, key.c.expires_at < now))


@writing
def forget(tx: Tx, hosts_before: datetime, fingerprints_before: datetime) -> None:
    """Drops what the small tables hold about hosts, code, channels and rates that are long out of use."""
    now = tx.now()
    tx.execute(host.delete().where(host.c.last_tick_at < hosts_before))
    tx.execute(version_seen.delete().where(version_seen.c.last_seen_at < fingerprints_before))
    tx.execute(alert.delete().where(alert.c.sent_at < now - timedelta(days=90)))
    tx.execute(rate.delete().where(rate.c.next_start < int((now - timedelta(days=1)).timestamp() * 1_000_000)))
    for note in problems.noted(tx):
        if note.noted_at < now - timedelta(days=7):
            problems.put(tx, note.kind, note.subject, None)
