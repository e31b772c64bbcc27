"""What an operator can do. The CLI, the API and the backoffice all call this, and so can Python: `app.admin`."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from tick.admin import by_hand, editing, snapshots, views
from tick.admin.queries import Queries, checked
from tick.config import options
from tick.config.accounts import own_account
from tick.errors import Conflict, Invalid
from tick.model import EVERY_HOST, NAME_LIMIT, Changes, Hold, Run, RunFilter, Spec, Status, Synced, Task, TaskFilter
from tick.registry import BUILT_IN, NEEDS_PERMISSION, Action
from tick.schedule import slots
from tick.schedule.durations import parse_duration
from tick.store import failed, meta, tasks, workloads
from tick.tasks import declarations, enqueue, per_host, renaming, signals
from tick.tasks.context import Context

_MENDED_BY_RESUMING = (Hold.GIVEN_UP, Hold.SET_ASIDE)


class Admin(Queries):
    """With `from_web`, writes that would make a host run new code need the `web_commands` setting.

    `operator` is the name that runs by hand are recorded under; by default it is that of the system user.
    """

    def __init__(
        self, context: Context, runner: by_hand.Runner, *, from_web: bool = False, operator: str | None = None
    ) -> None:
        super().__init__(context)
        self._runner, self._operator = runner, operator
        self._may_write_code = not from_web or context.settings.web_commands

    def _editor(self, refuse_past: bool = False) -> editing.Editor:
        return editing.Editor(self.context, self._may_write_code, refuse_past)

    def _who(self, operator: str | None) -> str:
        name = operator or self._operator or os.environ.get("SUDO_USER") or own_account().name
        return "".join(filter(str.isprintable, name))[:NAME_LIMIT] or "?"

    # Adding and changing tasks

    def actions(self) -> list[Action]:
        """The actions that new tasks can have."""
        allowed = self._may_write_code and self.context.settings.allow_commands
        built_in = [name for name in BUILT_IN if allowed or name not in NEEDS_PERMISSION]
        own = sorted(name for name, action in self.context.registry.actions.items() if name == action.name)
        return [self.context.action(name) for name in (*own, *built_in)]

    def add(self, given: Mapping[str, Any], *, refuse_past: bool = False) -> Task:
        """Adds a task. Without a schedule it is a one-off that is due now."""
        editor = self._editor(refuse_past)
        task = editing.unsaved(row := editor.new_rows([given])[0])
        if not (task.one_off and self.context.policy(task).unique_for) or tasks.named(self._db, [task.name]):
            return tasks.add(self._db, row)
        # Only enqueueing holds a name beyond the life of its row.
        values = editor.clean(given)
        if not self.enqueue({key: value for key, value in values.items() if value or key not in options.SCHEDULES}):
            raise Conflict(f"the name {task.name!r} was used lately, and unique_for still holds it; choose another")
        return tasks.named(self._db, [task.name]).get(task.name, task)

    def enqueue(self, given: Mapping[str, Any]) -> str | None:
        """Adds a one-off, or moves the waiting one of its name. Returns the name, or None if `unique_for` holds it."""
        rest, editor = dict(given), self._editor()
        what = editor.clean({key: rest.pop(key, None) for key in ("action", "params")} | {"when": rest.get("when")})
        editor.check_code(Spec(**what), {})
        return next(iter(enqueue.enqueue(self.context, what["action"], [what["params"]], rest)), None)

    def edit(
        self, name: str, given: Mapping[str, Any], *, seen: Mapping[str, Any] | None = None, refuse_past: bool = False
    ) -> Task:
        """Changes the options given. None puts one back to its default. `seen` is the task as its editor saw it."""
        editor = self._editor(refuse_past)
        return self._change(name, lambda task, now: editor.edited(task, self._edits(task, given, seen, now), now))

    def _edits(self, task: Task, given: Mapping[str, Any], seen: Mapping[str, Any] | None, now: datetime) -> Changes:
        edits = self.context.registry.clean({"action": task.action, **given})
        edits = {name: value for name, value in edits.items() if name != "action" or name in given}
        return edits if seen is None else snapshots.own_edits(self.context, task, edits, seen, now)

    def preview(
        self,
        given: Mapping[str, Any],
        count: int = 5,
        *,
        name: str | None = None,
        seen: Mapping[str, Any] | None = None,
        refuse_past: bool = False,
    ) -> tuple[str, list[datetime]]:
        """The schedule in words and its next times, as `add` would save them or, given a `name`, as `edit` would."""
        now, task = self.now(), self.task(name) if name else None
        timing = {key: value for key, value in given.items() if options.option_name(key) in editing.TIMING}
        edits = self._edits(task, timing, seen, now) if task else options.clean(timing)
        planned = self._editor(refuse_past).planned(task, edits, now)
        return slots.describe(self.context.policy(planned)), self.upcoming(planned, count, now)

    def reset(self, name: str) -> Task:
        """Drops an operator's edits, and goes back to what the code declares. A disabled task stays so."""
        return self._change(name, self._editor().reset)

    def set_mode(self, name: str, mode: str) -> Task:
        """`auto` resumes a task, without firing it; that also mends one that was given up or set aside."""
        mode = options.parse_option("mode", mode)

        def decide(task: Task, now: datetime) -> Changes | None:
            is_stuck = task.hold in _MENDED_BY_RESUMING
            editing.refuse_if_derived(task._replace(parent=None) if is_stuck else task)
            if task.hold == Hold.FAILED and mode == task.mode == "auto":
                raise Conflict(f"{task.name} is not paused: it has failed, so retry it instead")
            if mode != "auto" or task.hold == Hold.FAILED or (task.mode == "auto" and not is_stuck):
                return {"mode": mode}
            if task.hold == Hold.SET_ASIDE and task.one_off and self._has_succeeded(task):
                return None  # all that was refused is deleting its row
            timing = slots.resume(self.context.spec(options.values_of(task)), task, now)
            return timing | {"mode": mode, "losses": None if task.losses is None else 0}

        return self._change(name, decide)

    def _has_succeeded(self, task: Task) -> bool:
        since_due = self.runs(RunFilter(task=task.name, since=task.slot), limit=1)
        return any((run.status, run.task_id, run.params) == (Status.OK, task.id, task.params) for run in since_due)

    def rename(self, old: str, new: str) -> Task:
        """Renames a task. Its history, its copies and the tasks that come after it follow."""
        return renaming.rename(self.context, old, new)

    def remove(self, name: str) -> Task:
        """Deletes a task and keeps its history. A run that is going on is left to finish."""

        def decide(task: Task, now: datetime) -> None:
            if task.owner and task.hold != Hold.RETIRED:
                raise Conflict(f"{task.name} is declared in {task.owner}; remove it there, or disable it")
            if not task.one_off:
                editing.refuse_if_awaited(self.context, task)

        return self._change(name, decide)

    def _change(self, name: str, decide: Callable[[Task, datetime], Changes | None]) -> Task:
        now = self.now()
        before = tasks.change(self._db, name, lambda task: decide(task, now))
        if before.hosts == EVERY_HOST:
            per_host.follow(self.context, [before.name], now)
        return tasks.named(self._db, [before.name]).get(before.name, before)  # a due one-off may be gone already

    # Failed one-offs

    def retry_failed(
        self, wanted: TaskFilter | None = None, *, dry_run: bool = False, operator: str | None = None
    ) -> int:
        """Makes failed one-offs due again, with all their retries, and returns how many."""
        who = self._who(operator)
        return self._each_failed(wanted, dry_run, lambda batch: failed.requeue(self._db, batch, who))

    def remove_failed(self, wanted: TaskFilter | None = None, *, dry_run: bool = False) -> int:
        """Deletes failed one-offs, keeps their history, and returns how many."""
        return self._each_failed(wanted, dry_run, lambda batch: failed.delete(self._db, batch))

    def _each_failed(self, wanted: TaskFilter | None, dry_run: bool, write: Callable[[failed.Batch], int]) -> int:
        wanted = checked(wanted)
        if wanted.state not in (None, "failed"):
            raise Invalid(f"state: this applies only to failed one-offs, not to {wanted.state!r}", "state")
        batches = failed.batches(self._db, replace(wanted, state="failed"))
        if dry_run:
            return sum(len(batch.ids) for batch in batches)
        total = 0
        for batch in batches:
            began = time.monotonic()
            total += write(batch)
            # SQLite and MyISAM have one writer at a time, and ticks need their turn.
            time.sleep(0 if self._db.can.row_locks else min(time.monotonic() - began, 0.2))
        return total

    # Starting and stopping runs

    def check_runnable(self, name: str) -> None:
        """Raises the reason why `trigger` would refuse."""
        by_hand.runnable(self.context, name)

    def trigger(self, name: str, *, operator: str | None = None, **callbacks: Any) -> Run:
        """Runs a task now, here. `on_start` is given the run's id, and `on_output` its output as it comes."""
        task = by_hand.runnable(self.context, name)
        return self._runner.run_by_hand(self.context, task, "manual", operator=self._who(operator), **callbacks)

    def check_retry(self, run_id: int, *, force: bool = False) -> None:
        """Raises the reason why `retry` would refuse."""
        by_hand.check_retry(self.context, self.run(run_id), force)

    def retry(self, run_id: int, *, force: bool = False, operator: str | None = None, **callbacks: Any) -> Run:
        """Runs a past run's slot again, now and here. `force` allows that for work that has succeeded."""
        return by_hand.retry(self.context, self._runner, run_id, force, operator=self._who(operator), **callbacks)

    def wake(self, name: str) -> None:
        """Has the next tick run a task, without shifting its schedule. A paused task sleeps on."""
        signals.wake(self.context, self.task(name).name, operator=self._who(None))

    def cancel(self, name: str, *, claim: int | None = None) -> bool:
        """Stops a task's run on whichever host (True), or withdraws a waiting one-off (False).

        With the `claim` of a running task, it stops that run and does nothing else.
        """
        if claim is None:
            return signals.cancel(self.context, name, operator=self._who(None))
        task = tasks.named(self._db, [name]).get(name)
        self._stop(task.id if task else None, claim, f"that run of {name}")
        return True

    def cancel_run(self, run_id: int) -> None:
        """Stops this one run, on whichever host, and never a later run of its task."""
        run = self.run(run_id)
        self._stop(run.task_id if run.status == Status.RUNNING else None, run.claim, f"run {run_id}")

    def _stop(self, task_id: int | None, claim: int | None, what: str) -> None:
        while task_id and (found := tasks.by_ids(self._db, [task_id])) and found[0].token and found[0].claim == claim:
            if tasks.update(self._db, [(found[0], {"cancelled": 1})]):
                return
        raise Conflict(f"{what} has already ended")

    # The whole scheduler

    def pause_all(self, *, wait: bool = False) -> None:
        """Stops all claims and leaves slots due. With `wait`, returns once no tick holds any."""
        meta.keep_first(self._db, "paused", self.now().isoformat())
        while wait and workloads.any_claims_held(self._db):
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
