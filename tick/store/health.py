"""The queries behind the judgement of health.

Every tick with alerts asks them, so they are plain SQL. None reads parameters, or a one-off that is not yet due.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from tick.model import FAILURES, Hold, Host, Task
from tick.store import idle_check, plain_tasks
from tick.store.database import Tx, plain_reading
from tick.store.lanes import RECURRING_LANES, Lane

_RECURRING = f"lane BETWEEN {Lane.SUSPECT:d} AND {RECURRING_LANES[-1]:d}"


class Backlog(NamedTuple):
    """Due tasks that wait for the same reason."""

    size: int
    since: datetime
    example: Task


class Failures(NamedTuple):
    """The failed one-offs of one action."""

    total: int
    recent: int
    latest_at: datetime | None
    example: Task


def _quoted(words: Iterable[str]) -> str:
    return ", ".join(f"'{word}'" for word in sorted(words))


def _by_lane(tx: Tx) -> str:
    return f"tick_task{tx.dialect.indexed_by('tick_task_due')}"


def _by_id(tx: Tx, ids: Sequence[int]) -> dict[int, Task]:
    return {task.id: task for task in plain_tasks.having(tx, "id", ids)}


@plain_reading
def hosts(tx: Tx) -> list[Host]:
    """The latest tick of each host, app and trigger, the newest first."""
    columns = "host, app, started_by, last_tick_at, gap, behind_since, unknown_actions"
    rows = map(Host._make, tx.sql(f"SELECT {columns} FROM tick_host ORDER BY last_tick_at DESC"))
    return [
        row._replace(last_tick_at=tx.time(row.last_tick_at), behind_since=tx.time(row.behind_since)) for row in rows
    ]


@plain_reading
def troubled(tx: Tx, latest_outcomes: int) -> list[Task]:
    """Tasks that are held for a fault, wait for others or run, or that recur and failed in their latest outcomes."""
    failed = f"(streak > 0 OR (recent & {2**latest_outcomes - 1:d}) <> 0)"
    held = _quoted([Hold.INVALID, Hold.GIVEN_UP, Hold.SET_ASIDE, Hold.WAITING])
    found = plain_tasks.where(tx, f"hold IN ({held})")
    found += plain_tasks.where(tx, f"hold IN ({_quoted([Hold.ENDED, Hold.MANUAL])}) AND {failed}")
    found += plain_tasks.where(tx, f"{_RECURRING} AND (token IS NOT NULL OR {failed})")
    # No index holds claims, so history leads to the other tasks that are running.
    running = tx.sql("SELECT DISTINCT task_id FROM tick_run WHERE status = 'running' AND task_id IS NOT NULL")
    found += _by_id(tx, [id for (id,) in running]).values()
    return sorted({task.id: task for task in found}.values(), key=lambda task: task.id)


@plain_reading
def backlogs(tx: Tx, due_by: datetime, most_named: int, actions: Collection[str] | None = None) -> list[Backlog]:
    """Unclaimed tasks that were due by then. Each recurring one stands alone, unless there are over `most_named`."""
    # With its lanes named, the index leads to the due rows alone.
    lanes = [lane for lane, head in idle_check.heads(tx).items() if lane >= Lane.SUSPECT and head and head <= due_by]
    if not lanes:
        return []
    due = f"FROM tick_task WHERE lane IN ({', '.join(map(str, lanes))}) AND next_run_at <= ? AND token IS NULL"
    if actions is not None:
        due += f" AND action IN ({', '.join('?' * len(actions))})"
    values, alike = (due_by, *(actions or ())), "action, limit_group, hosts, run_as"
    if len(tx.sql(f"SELECT 1 {due} AND {_RECURRING} LIMIT {most_named + 1:d}", *values)) <= most_named:
        alike += f", CASE WHEN {_RECURRING} THEN id END"
    counts = "COUNT(*), MIN(next_run_at), MIN(id), MAX(id)"
    groups = tx.sql(f"SELECT {counts} {due} GROUP BY {alike} ORDER BY 2, 3", *values)
    # The first of a backlog that is moving may have run and gone by now. Then its last is the example.
    examples = _by_id(tx, list({id for _, _, *ids in groups for id in ids}))
    return [
        Backlog(size, tx.time(since), example)
        for size, since, first, last in groups
        if (example := examples.get(first) or examples.get(last))
    ]


@plain_reading
def rates_in_use(tx: Tx, since: datetime) -> set[str]:
    """The rates that have allowed a start since then, or do not allow one yet."""
    micros = int(since.timestamp() * 1_000_000)
    return {name for (name,) in tx.sql("SELECT name FROM tick_rate WHERE next_start > ?", micros)}


@plain_reading
def any_failed_since(tx: Tx, since: datetime) -> bool:
    recent = f"lane = {Lane.RESTING:d} AND next_run_at >= ? AND hold = '{Hold.FAILED}'"
    return bool(tx.sql(f"SELECT 1 FROM {_by_lane(tx)} WHERE {recent} ORDER BY lane, next_run_at LIMIT 1", since))


@plain_reading
def failures(tx: Tx, recent_since: datetime) -> list[Failures]:
    counts = "COUNT(*), COUNT(CASE WHEN held_since >= ? THEN 1 END), MAX(held_since)"
    example = "COALESCE(MAX(CASE WHEN held_since >= ? THEN id END), MAX(id))"
    query = f"SELECT {counts}, {example} FROM tick_task WHERE hold = '{Hold.FAILED}' GROUP BY action"
    groups = tx.sql(query, recent_since, recent_since)
    examples = _by_id(tx, [id for *_, id in groups])
    return [Failures(total, recent, tx.time(at), examples[id]) for total, recent, at, id in groups if id in examples]


@plain_reading
def unrecovered(tx: Tx, before: datetime) -> list[tuple[str, datetime]]:
    """Each host with leases that should have been recovered by then, and since when."""
    due = "COALESCE(take_at, expires_at)"
    rows = tx.sql(f"SELECT host, MIN({due}) FROM tick_lease WHERE {due} <= ? GROUP BY host", before)
    return [(host, tx.time(since)) for host, since in rows]


@plain_reading
def host_of(tx: Tx, token: str) -> str | None:
    """Where the tick with this token runs, unless it has gone silent."""
    rows = tx.sql("SELECT host FROM tick_lease WHERE token = ? AND dead = 0 AND expires_at > ?", token, tx.now())
    return rows[0][0] if rows else None


@plain_reading
def schedules(tx: Tx) -> list[tuple[str | None, int | None, int, str]]:
    """Each cron expression and interval of the active tasks: how many have it, and the name of one."""
    query = f"SELECT cron, every_seconds, COUNT(*), MIN(name) FROM tick_task WHERE {_RECURRING}"
    return list(map(tuple, tx.sql(f"{query} GROUP BY cron, every_seconds")))


@plain_reading
def failed_output(tx: Tx, task: str) -> str | None:
    """The output of the latest failure among a task's last few runs."""
    latest = tx.sql("SELECT id, status FROM tick_run WHERE task = ? ORDER BY started_at DESC, id DESC LIMIT 32", task)
    id = next((id for id, status in latest if status in FAILURES), 0)
    return next((output for (output,) in tx.sql("SELECT output FROM tick_run WHERE id = ?", id)), None)
