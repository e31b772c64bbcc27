"""Checks new tasks and edits, and works out their rows. Saving and previewing both go through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from tick.config import options
from tick.config.secrets import unmask_params
from tick.errors import Conflict, Forbidden, Invalid, TickError
from tick.model import Changes, Hold, Spec, Task, Values
from tick.registry import NEEDS_PERMISSION
from tick.store import database, tasks
from tick.tasks import dependencies, rows
from tick.tasks.context import Context

CLEARLY_PAST = timedelta(minutes=5)
TIMING = (*options.SCHEDULES, "name", "timezone", "after_finish", "jitter", "starts", "ends")
"""The options that decide when a task is due."""

_WHAT_RUNS = ("action", "params", "when", "user", "hosts")


@dataclass(frozen=True)
class Editor:
    context: Context
    may_write_code: bool = True
    refuse_past: bool = False

    def new_rows(self, many: Sequence[Mapping[str, Any]], label: Callable[[int], str] | None = None) -> list[Changes]:
        """Validates new tasks together, and returns their rows. `label` names an item by its index, in errors."""
        now = database.now(self.context.db)
        prepared, specs = [], {}
        try:
            for index in range(len(many)):
                values = self.complete(self.clean(many[index]), now)
                spec = self.context.spec(values)
                if spec.name in specs:
                    raise Invalid(f"the name {spec.name!r} comes twice", "name")
                self.check_code(spec, {})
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

    def clean(self, given: Mapping[str, Any]) -> Values:
        """The clean values of a new task."""
        values = self.context.registry.clean(given)
        if values.get("action") in NEEDS_PERMISSION:
            unmask_params(values.get("params"), None)  # refuses a mask that was copied from another task
        return values

    def complete(self, values: Values, now: datetime) -> Values:
        values = rows.complete(self.context, values, now)
        if self.refuse_past and values.get("at") and values["at"] < now - CLEARLY_PAST:
            raise Invalid("at: that time is in the past; give a later one, or 'now' to run it at once", "at")
        return values

    def check_code(self, spec: Spec, before: Values) -> None:
        """Checks what a task would run, if that differs from what it ran before."""
        changed = {
            name for name in _WHAT_RUNS if getattr(spec, name) != before.get(name, options.OPTIONS[name].default)
        }
        if changed and (spec.action in NEEDS_PERMISSION or spec.when) and not self.may_write_code:
            raise Forbidden("commands, SQL and URLs can be written from the web only where web_commands is on")
        if changed & {"action", "params", "when"}:
            rows.check_runnable(self.context, spec)

    def edited(self, task: Task, edits: Values, now: datetime) -> Changes:
        """The changes to a row for these clean edits."""
        refuse_if_derived(task)
        values = self.complete(merged(task, edits), now)
        self.check_code(self.context.spec(values), rows.readable_values(task))
        return self._revised(task, values, now)

    def planned(self, task: Task | None, edits: Values, now: datetime) -> Task:
        """The row that a new task or an edit would give, if it were switched on and bound to no host."""
        values = merged(task, edits) if task else edits | {"name": edits.get("name") or "-", "action": "-"}
        values = self.complete(values | {"mode": "auto", "hosts": ()}, now)
        if task:
            return task._replace(**rows.revised(self.context, task, values, now))
        return unsaved(rows.new(self.context, values, now))

    def reset(self, task: Task, now: datetime) -> Changes:
        refuse_if_derived(task)
        if not task.owner:
            raise Conflict(f"{task.name} is not declared in code, so there is nothing to go back to")
        kept = {"mode": task.mode} if task.mode == "disabled" else {}
        return self._revised(task, self.complete(rows.declared_values(task) | kept, now), now)

    def _revised(self, task: Task, values: Values, now: datetime) -> Changes:
        spec = self.context.spec(values)
        for refusal in dependencies.refusals(self.context, {task.name: spec}).values():
            raise refusal
        if dependencies.objection(task.name, spec) and not dependencies.objection(task.name, task):
            refuse_if_awaited(self.context, task)
        return rows.revised(self.context, task, values, now)


def unsaved(row: Changes) -> Task:
    return Task._make(map(row.get, Task._fields))


def merged(task: Task, edits: Values) -> Values:
    """A task's values with clean edits laid over them."""
    if edits.get("name", task.name) != task.name:
        raise Invalid("name: an edit cannot change it; rename the task, which takes its history along", "name")
    before = rows.readable_values(task)
    values = options.merge(before, edits)
    same_action = values.get("action") == task.action
    if task.action in NEEDS_PERMISSION and not same_action and "params" not in edits:
        raise Invalid(f"params: those of {task.action} may hold secrets; give new ones with the action", "params")
    if edits.get("params") and values.get("action") in NEEDS_PERMISSION:
        values["params"] = unmask_params(edits["params"], before.get("params") if same_action else None)
    # What cannot be read is replaced by the edit or refused, never dropped.
    unread = {name: value for name, value in options.stored_values(task).items() if name not in before}
    values |= options.clean({name: value for name, value in options.merge(unread, edits).items() if name not in edits})
    if not task.one_off and not any(values.get(kind) for kind in options.SCHEDULES):
        raise Invalid("a recurring task needs a schedule; give cron, every, after, manual or at", "cron")
    if task.owner and values.get("at"):
        raise Invalid("at: a declared task cannot become a one-off; wake it instead", "at")
    return values


def refuse_if_derived(task: Task) -> None:
    if task.parent:
        raise Conflict(f"{task.name} is one host's copy of {task.parent}; change that instead")
    if task.hold == Hold.RETIRED:
        raise Conflict(f"{task.name} is retired; declare it again, or remove it")


def refuse_if_awaited(context: Context, task: Task) -> None:
    if later := [t.name for t in tasks.dependents(context.db) if task.name in dependencies.parents_of(t)]:
        raise Conflict(f"{', '.join(later[:5])} would wait for {task.name} for ever; change or remove that first")
