"""What an operator can ask. Nothing here changes a task."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from tick.admin import snapshots, views
from tick.config import options
from tick.errors import Invalid
from tick.maintenance import health
from tick.maintenance.explain import explain
from tick.model import ANY_FAILURE, TASK_STATES, Run, RunFilter, Status, Task, TaskFilter
from tick.schedule import slots
from tick.store import database, history, run_search, task_search, tasks
from tick.store.run_search import RunPage
from tick.store.task_search import Attention, FailureGroup
from tick.tasks import state
from tick.tasks.context import Context

RUN_STATUSES = (*map(str, Status), ANY_FAILURE)

_SEARCH_SECONDS = 0.5
_LONGEST_SEARCH = 1000


class Queries:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._db = context.db

    @property
    def timezone(self) -> str:
        """The zone of tasks that name none."""
        return self._db.can.timezone

    def now(self) -> datetime:
        """The time by the database's clock."""
        return database.now(self._db)

    def status(self, *, ticks_only: bool = False) -> health.Verdict:
        return health.judge(self.context, ticks_only=ticks_only)

    def census(self, window: float) -> tuple[dict[str, int], dict[str, int]]:
        """Tasks by state, those that ticks run being `due` or `waiting`; and runs of the last seconds by status."""
        now, counts = self.now(), Counter[str]()
        for name, is_due, count in task_search.census(self._db, state.SQL, now):
            counts[("due" if is_due else "waiting") if name in ("scheduled", "retrying") else name] += count
        return dict(counts), history.counts_since(self._db, now - timedelta(seconds=window))

    # Tasks

    def task(self, name: str) -> Task:
        return tasks.get(self._db, name)

    def tasks(self, wanted: TaskFilter | None = None, *, limit: int | None = None, offset: int = 0) -> Iterator[Task]:
        """Tasks, the next to run first."""
        wanted = checked(wanted)
        return tasks.stream(self._db, task_search.find_ids(self._db, wanted, self._attention(wanted), limit, offset))

    def count(self, wanted: TaskFilter | None = None) -> int:
        wanted = checked(wanted)
        return task_search.count(self._db, wanted, self._attention(wanted))

    def _attention(self, wanted: TaskFilter) -> Attention | None:
        if wanted.state != "attention":
            return None
        verdict = self.status()
        late = verdict.now - timedelta(seconds=self.context.settings.late_after)
        return Attention(late, {problem.task for problem in verdict.problems if problem.task and problem.serious})

    def failure_count(self) -> int:
        """How many one-offs have failed, and recurring tasks are failing."""
        return self.count(TaskFilter(state="failed")) + self.count(TaskFilter(state="failing"))

    def failure_groups(self, wanted: TaskFilter | None = None, *, limit: int = 100) -> list[FailureGroup]:
        """Failed one-offs and failing tasks by action and error, the largest groups first."""
        wanted = checked(wanted)
        kinds = [replace(wanted, state=kind) for kind in ("failed", "failing") if wanted.state in (None, kind)]
        groups = [group for kind in kinds for group in task_search.failure_groups(self._db, kind, limit)]
        return sorted(groups, key=lambda group: -group.count)[:limit]

    def labels(self) -> tuple[list[str], list[str]]:
        """The plugins and the categories in use."""
        return task_search.labels(self._db)

    def view(self, task: Task) -> dict[str, Any]:
        """A task as JSON, with its secrets masked."""
        return views.task_view(self.context, task)

    def snapshot(self, task: Task) -> dict[str, Any]:
        """What someone who is about to edit a task sees of it, as JSON. `edit` takes it as `seen`."""
        return snapshots.take(self.context, task)

    def explain(self, task: Task) -> str:
        """One sentence on why a task is not running now."""
        return explain(self.context, task)

    def upcoming(self, task: Task, count: int, now: datetime | None = None) -> list[datetime]:
        """The next times of a task; none if it is not going to run by itself."""
        if not task.next_run_at or not task.slot or task.hold or task.mode != "auto":
            return []
        try:
            spec = self.context.policy(task)
            times = slots.upcoming(spec, task.name, task.slot, count, now or self.now())
        except Invalid:
            return []
        is_woken = not task.one_off and task.next_run_at < task.slot + slots.offset(spec, task.name)
        return [task.next_run_at, *(times if is_woken else times[1:])][:count]

    # Runs

    def run(self, run_id: int) -> Run:
        return history.get(self._db, run_id)

    def runs(self, wanted: RunFilter | None = None, *, limit: int = 50, brief: bool = False) -> list[Run]:
        """Runs, newest first. `brief` leaves out output, result, long parameters and most of the error."""
        return run_search.page(self._db, _checked_runs(wanted), limit, brief=brief).runs

    def run_page(self, wanted: RunFilter | None = None, *, limit: int = 50, brief: bool = False) -> RunPage:
        """Like `runs`, with the pages on either side. It answers within a second, even if it must stop short."""
        return run_search.page(self._db, _checked_runs(wanted), limit, brief=brief, seconds=_SEARCH_SECONDS)

    def recent_runs(self, names: Sequence[str], count: int) -> dict[str, list[Run]]:
        """The latest runs of each of these tasks, newest first and brief."""
        return history.recent(self._db, names, count)

    def run_views(self, runs: Sequence[Run]) -> list[dict[str, Any]]:
        """Runs as JSON, with their secrets masked."""
        retries = history.retries_of(self._db, runs)
        return [views.run_view(run, retries.get(run.id)) for run in runs]


def checked(wanted: TaskFilter | None) -> TaskFilter:
    wanted = wanted or TaskFilter()
    if wanted.state and wanted.state not in TASK_STATES:
        raise Invalid(f"state {wanted.state!r} is not one of {', '.join(TASK_STATES)}", "state")
    if isinstance(wanted.names, str):
        raise Invalid(f"names must be a list; write [{wanted.names!r}]", "names")
    for name in wanted.names or ():
        _text("names", name)
    _text("error", wanted.error)
    _check_period(wanted)
    texts: dict[str, Any] = {
        key: _text(key, getattr(wanted, key)) for key in ("search", "plugin", "category", "action")
    }
    return replace(wanted, **texts)


def _checked_runs(wanted: RunFilter | None) -> RunFilter:
    wanted = wanted or RunFilter()
    if wanted.status and wanted.status not in RUN_STATUSES:
        raise Invalid(f"status {wanted.status!r} is not one of {', '.join(RUN_STATUSES)}", "status")
    _check_period(wanted)
    texts: dict[str, Any] = {key: _text(key, getattr(wanted, key)) for key in ("search", "action", "trigger", "host")}
    _text("task", wanted.task)
    return replace(wanted, **texts | {"host": texts["host"] and texts["host"].lower()})


def _check_period(wanted: TaskFilter | RunFilter) -> None:
    for key, time in (("since", wanted.since), ("until", wanted.until)):
        if time is not None and not (isinstance(time, datetime) and time.tzinfo):
            raise Invalid(f"{key}: {time!r} is not a datetime with a time zone", key)


def _text(key: str, value: str | None) -> str | None:
    """Without its outer spaces. No row holds what cannot be stored, and a database would fail on it."""
    try:
        text: str | None = options.parse_option("description", value)
    except Invalid as error:
        raise Invalid(str(error).replace("description", key, 1), key) from None
    if text and len(text) > _LONGEST_SEARCH:
        raise Invalid(f"{key}: it has {len(text):,} characters, over the limit of {_LONGEST_SEARCH:,}", key)
    return text
