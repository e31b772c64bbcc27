"""The operator's verbs. The CLI, the API and the backoffice all call these, and so can Python: `app.admin`."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from tick.admin import by_hand, views
from tick.config import options
from tick.errors import Conflict, Forbidden, Invalid, TickError
from tick.maintenance import health
from tick.model import (
    EVERY_HOST,
    TASK_STATES,
    Changes,
    Claim,
    Hold,
    Outcome,
    Owner,
    Run,
    RunFilter,
    Slot,
    Spec,
    Status,
    Synced,
    Task,
    TaskFilter,
    Values,
)
from tick.registry import BUILT_IN, NEEDS_PERMISSION, Action
from tick.schedule import slots
from tick.schedule.durations import parse_duration
from tick.store import database, history, idle_check, leases, meta, runs, task_search, tasks
from tick.tasks import declarations, dependencies, enqueue, per_host, rows
from tick.tasks.context import Context

_WHAT_RUNS = ("action", "params", "when", "user", "hosts")


class Admin:
    """With `from_web`, writes that would make a host run new code need the `web_commands` setting."""

    def __init__(self, context: Context, runner: by_hand.Runner, *, from_web: bool = False) -> None:
        self.context, self._runner = context, runner
        self._db = context.db
        self._may_write_code = not from_web or context.settings.web_commands

    # Reading

    @property
    def timezone(self) -> str:
        """The zone of tasks that name none."""
        return self._db.can.timezone

    def now(self) -> datetime:
        return database.now(self._db)

    def actions(self) -> list[Action]:
        """The actions that new tasks can have."""
        allowed = self._may_write_code and self.context.settings.allow_commands
        built_in = [name for name in BUILT_IN if allowed or name not in NEEDS_PERMISSION]
        return [self.context.action(name) for name in (*sorted(self.context.registry.actions), *built_in)]

    def task(self, name: str) -> Task:
        return tasks.get(self._db, name)

    def tasks(self, wanted: TaskFilter | None = None, *, limit: int | None = None, offset: int = 0) -> Iterator[Task]:
        """Tasks, the next to run first."""
        return tasks.stream(self._db, task_search.find_ids(self._db, *self._search(wanted), limit, offset))

    def count(self, wanted: TaskFilter | None = None) -> int:
        return task_search.count(self._db, *self._search(wanted))

    def _search(self, wanted: TaskFilter | None) -> tuple[TaskFilter, datetime, Collection[str]]:
        wanted = wanted or TaskFilter()
        if wanted.state and wanted.state not in TASK_STATES:
            raise Invalid(f"state {wanted.state!r} is not one of {', '.join(TASK_STATES)}", "state")
        _refuse_unstorable(wanted.search, wanted.plugin, wanted.category)
        named = {p.task for p in self.status().problems if p.task and p.serious} if wanted.state == "attention" else ()
        return wanted, self.now() - timedelta(seconds=self.context.settings.late_after), named

    def labels(self) -> tuple[list[str], list[str]]:
        """The plugins and the categories in use."""
        pairs = task_search.labels(self._db)
        return sorted({plugin for plugin, _ in pairs if plugin}), sorted({label for _, label in pairs if label})

    def view(self, task: Task) -> dict[str, Any]:
        try:
            defaults = self.context.registry.defaults(task.action)
        except Invalid:
            defaults = {}
        return views.task_view(task, self.timezone, defaults)

    def upcoming(self, task: Task, count: int, now: datetime) -> list[datetime]:
        """The next times of a task; none if it is not going to run by itself."""
        if not task.next_run_at or not task.slot or task.hold or task.mode != "auto":
            return []
        try:
            later = slots.upcoming(self.context.policy(task), task.name, task.slot, count, now)[1:]
        except Invalid:
            return []
        return [task.next_run_at, *later]

    def outlook(self, task: Task, now: datetime, step: timedelta, steps: int) -> list[int]:
        """In which of the next `steps` stretches of time a task is due, at a cost that its frequency cannot raise."""
        if not (task.slot and (first := self.upcoming(task, 1, now))):
            return []
        spec, slot = self.context.policy(task), task.slot
        offset, found = slots.offset(spec, task.name), [max((first[0] - now) // step, 0)]
        while found[-1] < steps and (spec.cron or spec.every):
            slot = slots.following(spec, slot, max(slot, now + step * (found[-1] + 1) - offset - timedelta.resolution))
            found.append(max((slot + offset - now) // step, found[-1] + 1))
        return [index for index in found if index < steps]

    def preview(self, given: Mapping[str, Any], count: int) -> tuple[str, list[datetime]]:
        """A schedule in words and its first times, without storing anything."""
        now = self.now()
        spec = options.check(rows.complete(self.context, {"name": "-", "action": "-"} | options.clean(given), now))
        times = [] if spec.after else slots.upcoming(spec, spec.name, slots.first(spec, now), count, now)
        return slots.describe(spec), times

    def explain(self, task: Task) -> str:
        return health.explain(self.context, task)

    def run(self, run_id: int) -> Run:
        return history.get(self._db, run_id)

    def runs(self, wanted: RunFilter | None = None, *, limit: int = 50, brief: bool = False) -> list[Run]:
        """Runs, newest first. `brief` leaves out parameters, output, result and most of the error."""
        wanted = wanted or RunFilter()
        wanted = replace(wanted, host=wanted.host and wanted.host.strip().lower())
        if wanted.status and wanted.status not in list(Status):
            raise Invalid(f"status {wanted.status!r} is not one of {', '.join(Status)}", "status")
        _refuse_unstorable(wanted.task, wanted.host)
        return history.find(self._db, wanted, limit, brief=brief)

    def recent_runs(self, names: Sequence[str], count: int) -> dict[str, list[Run]]:
        return history.recent(self._db, names, count)

    def status(self, *, ticks_only: bool = False) -> health.Verdict:
        return health.judge(self.context, ticks_only=ticks_only)

    def census(self, window: float) -> tuple[dict[str, int], dict[str, int]]:
        """Tasks by state, and the runs of the last `window` seconds by status."""
        now = self.now()
        return task_search.census(self._db, now), history.counts_since(self._db, now - timedelta(seconds=window))

    # Changing tasks

    def add(self, given: Mapping[str, Any]) -> Task:
        """Adds a task. Without a schedule it is a one-off that is due now."""
        row = self.prepare([given])[0]
        return tasks.add(self._db, row)

    def enqueue(self, given: Mapping[str, Any]) -> str:
        """Adds a one-off, or moves the waiting one of that name, and returns the name. `given` may hold `delay`."""
        rest = dict(given)
        what = options.clean({key: rest.pop(key, None) for key in ("action", "params")} | {"when": rest.get("when")})
        self._check_code(Spec(**what), {})
        return enqueue.enqueue(self.context, what["action"], [what["params"]], rest)[0]

    def prepare(self, many: Sequence[Mapping[str, Any]], label: Callable[[int], str] | None = None) -> list[Changes]:
        """Validates new tasks together, and returns their rows. `label` names an item by its index, in errors."""
        now = self.now()
        prepared, specs = [], {}
        try:
            for index in range(len(many)):
                values = rows.complete(self.context, options.clean(many[index]), now)
                spec = self.context.spec(values)
                if spec.name in specs:
                    raise Invalid(f"the name {spec.name!r} comes twice", "name")
                self._check_code(spec, {})
                prepared.append(rows.new(self.context, values, now))
                specs[spec.name] = spec
            for name, refusal in dependencies.refusals(self.context, specs).items():
                index = list(specs).index(name)
                raise refusal
        except TickError as error:
            if label:
                error.args = (f"{label(index)}: {error}",)
            raise
        return prepared

    def _check_code(self, spec: Spec, before: Values) -> None:
        changed = [
            name for name in _WHAT_RUNS if getattr(spec, name) != before.get(name, options.OPTIONS[name].default)
        ]
        is_code = spec.action in NEEDS_PERMISSION or spec.when
        if changed and is_code and not self._may_write_code:
            raise Forbidden("commands, SQL and URLs can be written from the web only where web_commands is on")
        if {"action", "params", "when"} & {*changed}:
            rows.check_runnable(self.context, spec)

    def edit(self, name: str, given: Mapping[str, Any]) -> Task:
        """Changes the options given. None puts one back to its default."""
        edits = options.clean(given)

        def values_for(task: Task) -> Values:
            if edits.get("name", task.name) != task.name:
                raise Invalid("name: a task cannot be renamed, since its history goes by its name", "name")
            before = rows.readable_values(task)
            merged = options.merge(before, edits)
            if task.action in NEEDS_PERMISSION and merged.get("action") != task.action and "params" not in edits:
                raise Invalid(
                    f"params: those of {task.action} may hold secrets; give new ones with the action", "params"
                )
            if "params" in edits:
                merged["params"] = views.unmasked(merged.get("action", ""), edits["params"], before.get("params"))
            # What cannot be read is replaced by the edit or refused, never dropped.
            unread = {k: v for k, v in options.stored_values(task).items() if k not in before}
            merged |= options.clean({k: v for k, v in options.merge(unread, edits).items() if k not in edits})
            if not task.one_off and not any(merged.get(kind) for kind in options.SCHEDULES):
                raise Invalid("a recurring task needs a schedule; give cron, every, after or at", "cron")
            if task.owner and merged.get("at"):
                raise Invalid("at: a declared task cannot become a one-off; wake it instead", "at")
            return merged

        return self._revise(name, values_for)

    def reset(self, name: str) -> Task:
        """Drops an operator's edits, and goes back to what the code declares."""

        def values_for(task: Task) -> Values:
            if not task.owner:
                raise Conflict(f"{task.name} is not declared in code, so there is nothing to go back to")
            return rows.declared_values(task)

        return self._revise(name, values_for, trusted=True)

    def _revise(self, name: str, values_for: Callable[[Task], Values], *, trusted: bool = False) -> Task:
        now = self.now()

        def decide(task: Task) -> Changes:
            self._refuse_if_derived(task)
            values = rows.complete(self.context, values_for(task), now)
            spec = self.context.spec(values)
            if not trusted:
                self._check_code(spec, rows.readable_values(task))
            for refusal in dependencies.refusals(self.context, {task.name: spec}).values():
                raise refusal
            if dependencies.objection(task.name, spec) and not dependencies.objection(task.name, task):
                self._refuse_if_awaited(task)
            return rows.revised(self.context, task, values, now)

        return self._changed(tasks.change(self._db, name, decide), now)

    def _changed(self, before: Task, now: datetime) -> Task:
        if before.hosts == EVERY_HOST:
            per_host.follow(self.context, [before.name], now)
        return tasks.named(self._db, [before.name]).get(before.name, before)  # a due one-off may be gone already

    def _refuse_if_derived(self, task: Task) -> None:
        if task.parent:
            raise Conflict(f"{task.name} is one host's copy of {task.parent}; change that instead")
        if task.hold == Hold.RETIRED:
            raise Conflict(f"{task.name} is retired; declare it again, or remove it")

    def _refuse_if_awaited(self, task: Task) -> None:
        if later := [t.name for t in tasks.dependents(self._db) if task.name in dependencies.parents_of(t)]:
            raise Conflict(f"{', '.join(later[:5])} would wait for {task.name} for ever; change or remove that first")

    def set_mode(self, name: str, mode: str) -> Task:
        """`auto` resumes a task, without firing it; that also revives one that was given up."""
        mode, now = options.parse_option("mode", mode), self.now()

        def decide(task: Task) -> Changes:
            self._refuse_if_derived(task._replace(parent=None) if task.hold == Hold.GIVEN_UP else task)
            changes: Changes = {"mode": mode}
            if mode == "auto" and (task.mode != "auto" or task.hold == Hold.GIVEN_UP):
                changes |= slots.resume(self.context.spec(options.values_of(task)), task, now)
                changes["losses"] = None if task.losses is None else 0
            return changes

        return self._changed(tasks.change(self._db, name, decide), now)

    def remove(self, name: str) -> Task:
        """Deletes a task and keeps its history. A run that is going on is left to finish."""

        def decide(task: Task) -> None:
            if task.owner and task.hold != Hold.RETIRED:
                raise Conflict(f"{task.name} is declared in {task.owner}; remove it there, or disable it")
            if not task.one_off:
                self._refuse_if_awaited(task)

        return self._changed(tasks.change(self._db, name, decide), self.now())

    def wake(self, name: str) -> None:
        """Has the next tick run a task, without shifting its schedule. A paused task sleeps on."""
        now = self.now()

        def decide(task: Task) -> Changes:
            if task.mode != "auto":
                return {}
            if task.next_run_at is None and not task.hold:  # a tick would plan it, and the wake would be lost
                planned = slots.plan(self.context.spec(options.values_of(task)), now, whole_minute=True, task=task)
                return planned | slots.wake(task._replace(**planned), now)
            return slots.wake(task, now)

        for each in self._with_copies(name):
            tasks.change(self._db, each, decide)

    def _with_copies(self, name: str) -> list[str]:
        task = self.task(name)
        return [t.name for t in tasks.copies_of(self._db, [task.name])] if task.hold == Hold.TEMPLATE else [task.name]

    def cancel(self, name: str) -> bool:
        """Stops a task's run on whichever host (True), or withdraws a waiting one-off (False)."""

        def decide(task: Task) -> Changes | None:
            return {"cancelled": 1} if task.token else None if task.one_off else {}

        found = [tasks.change(self._db, each, decide) for each in self._with_copies(name)]
        if any(task.token for task in found):
            return True
        if not found or not found[0].one_off:
            raise Conflict(f"{name} is not running; to keep it from running, pause it")
        now = self.now()
        claim = Claim(found[0], Spec(), Slot(found[0].slot or now))
        outcome = Outcome(Status.CANCELLED, now, error="cancelled before it started")
        runs.add(self._db, [runs.of(Owner("", self.context.settings.host, "manual"), claim, outcome)])
        return False

    # Running

    def check_runnable(self, name: str) -> None:
        """Raises the reason why `trigger` would refuse."""
        by_hand.runnable(self.context, name)

    def trigger(self, name: str, **callbacks: Any) -> Run:
        """Runs a task now, here. `on_start` is given the run's id, and `on_output` its output as it comes."""
        return self._runner.run_by_hand(self.context, by_hand.runnable(self.context, name), "manual", **callbacks)

    def retry(self, run_id: int, **callbacks: Any) -> Run:
        """Runs a past run's slot again, now and here."""
        return by_hand.retry(self.context, self._runner, run_id, **callbacks)

    # The whole scheduler

    def pause_all(self, *, wait: bool = False) -> None:
        """Stops all claims and leaves slots due. With `wait`, returns once no tick holds any."""
        meta.keep_first(self._db, "paused", self.now().isoformat())
        while wait and leases.standing(self._db):
            time.sleep(0.2)

    def resume_all(self) -> None:
        meta.put(self._db, "paused", None)

    def silence(self, duration: str | float | timedelta) -> datetime | None:
        """Holds alerts back, and returns until when. A duration of zero ends that."""
        seconds = parse_duration(duration)
        until = self.now() + timedelta(seconds=seconds) if seconds else None
        meta.put(self._db, "silenced", views.iso(until))
        return until

    def sync(self) -> Synced:
        """Makes this code's declarations the ones that stand, now. Suppliers are asked by the next tick."""
        synced = declarations.sync_now(self.context)
        self._runner.report_sync(self.context, synced)
        return synced

    def throttle(self, name: str, seconds: float, burst: int = 1, *, spend: bool = True) -> bool:
        """True for `burst` callers at once and then one every `seconds`, across all hosts. `spend=False` only asks."""
        return meta.throttle(self._db, name, seconds, burst, spend=spend)

    def revoke(self, session: str, seconds: float) -> None:
        """Has every host refuse a session, which is over anyway in that many seconds."""
        meta.revoke(self._db, session, seconds)

    def is_revoked(self, session: str) -> bool:
        return meta.is_revoked(self._db, session)

    def secret(self) -> str:
        """A random value that all hosts of this database share."""
        return idle_check.read_meta(self._db).get("secret") or meta.keep_first(self._db, "secret", os.urandom(32).hex())


def _refuse_unstorable(*texts: str | None) -> None:
    for text in texts:
        options.parse_option("description", text)
