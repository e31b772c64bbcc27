"""Writes declarations into task rows: adds them, changes them round an operator's edits, and retires the rest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tick.config import options
from tick.errors import Conflict, Invalid, TickError
from tick.model import EVERY_HOST, Changes, Hold, Spec, Synced, Task, Values
from tick.store import bulk, database, meta, tasks
from tick.tasks import dependencies, per_host, renaming, rows
from tick.tasks.context import Context

Declarations = Mapping[str, Mapping[str, Any]]

_NOT_OPTIONS = ("command", "renamed_from")


@dataclass
class Writer:
    """One pass over the declarations of an app or a supplier, under their lock."""

    context: Context
    owner: str
    declarations: Declarations
    keep_lease: Callable[[], object]
    synced: Synced
    unsettled: set[str] = field(default_factory=set)  # the names that the next tick must look at again

    def write(self, only: Collection[str] | None = None, *, retire: bool = True) -> None:
        """Writes all declarations and retires what is no longer declared, or writes `only` some."""
        db, now = self.context.db, database.now(self.context.db)
        former = self._former_names()
        wanted = self._parse(self.declarations if only is None else only, former)
        self._rename(wanted, former)
        active = tasks.active_names(db, self.owner) if retire and only is None else ()
        names = sorted({*wanted, *(name for name in active if name not in self.declarations)})
        in_use = meta.apps_in_use(db)
        for page in bulk.chunks(names, tasks.PAGE):
            # A task whose row was deleted must not run its last slot again.
            last_runs = {} if only is None else tasks.last_runs(db, page)
            self._write_page(page, wanted, in_use, last_runs, now)

    def _refuse(self, name: str, error: object) -> None:
        self.unsettled.add(name)
        self.synced.problems.append(f"declared task {name}: {error}")

    def _former_names(self) -> dict[str, str]:
        pairs = ((old, name) for name, each in self.declarations.items() for old in each.get("renamed_from", ()))
        return dict(pairs)

    def _parse(self, names: Collection[str], former: Mapping[str, str]) -> dict[str, Values]:
        """The valid declarations. A task whose declaration is not stays as it was."""
        context = self.context
        wanted: dict[str, Values] = {}
        specs: dict[str, Spec] = {}
        for name in names:
            try:
                values = self._values(name, former)
                spec = context.spec(values)
                rows.check_runnable(context, spec, stored=True)
                wanted[name], specs[name] = values, spec
            except TickError as error:
                self._refuse(name, error)
        for name, refusal in dependencies.refusals(context, specs).items():
            self._refuse(name, refusal)
            del wanted[name]
        return wanted

    def _values(self, name: str, former: Mapping[str, str]) -> Values:
        declaration = self.declarations[name]
        for old in declaration.get("renamed_from", ()):
            if old in self.declarations or former[old] != name:
                other = "is still declared" if old in self.declarations else f"is claimed by {former[old]} too"
                raise Invalid(f"renamed_from: {old!r} {other}; remove one of them")
        values = self.context.registry.clean({k: v for k, v in declaration.items() if k not in _NOT_OPTIONS})
        if values.get("at") or not any(values.get(kind) for kind in options.SCHEDULES):
            raise Invalid("it needs cron, every, after or manual")
        if values.get("after"):
            values["after"] = renaming.translated(values["after"], former)
        return rows.complete(self.context, values, None)

    def _rename(self, wanted: dict[str, Values], former: Mapping[str, str]) -> None:
        actions = {name: values["action"] for name, values in wanted.items()}
        moves = renaming.declared_moves(self.context, self.owner, former, actions, self.declarations)
        try:
            self.unsettled |= renaming.move(self.context, moves, self.keep_lease) if moves else set()
        except Conflict as error:
            for name in set(moves.values()):
                self._refuse(name, error)
                del wanted[name]

    def _write_page(
        self,
        names: Sequence[str],
        wanted: Mapping[str, Values],
        apps_in_use: set[str],
        last_runs: Mapping[str, datetime],
        now: datetime,
    ) -> None:
        db, synced = self.context.db, self.synced
        outcomes: dict[str, list[str]] = {}
        refused: dict[str, TickError] = {}
        templates, done = set(), False
        while not done:  # a row that someone else changed meanwhile is read again
            stored = tasks.named(db, names)
            inserts, updates = [], []
            for name in names:
                task = stored.get(name)
                try:
                    if name not in wanted:
                        changes = _retire(task, now) if task and task.owner == self.owner else {}
                    elif task:
                        changes = self._revised(task, wanted[name], apps_in_use, now)
                    else:
                        row = rows.new(self.context, wanted[name], now, whole_minute=True, last_run=last_runs.get(name))
                        changes = row | self._marks(wanted[name])
                except TickError as error:
                    refused[name] = error
                    continue
                if not changes:
                    continue
                if EVERY_HOST in (changes.get("hosts"), task and task.hosts):
                    templates.add(name)
                if task is None:
                    inserts.append(changes)
                else:
                    updates.append((task, changes))
                new = task is None or task.hold == Hold.RETIRED
                retired = changes.get("hold") == Hold.RETIRED
                outcomes.setdefault(name, synced.registered if new else synced.retired if retired else synced.changed)
            self.keep_lease()
            tasks.insert(db, inserts, ignore=True)
            done = tasks.update(db, updates)
        for name, names_of_its_kind in outcomes.items():
            names_of_its_kind.append(name)
        for name, refusal in refused.items():
            self._refuse(name, refusal)
        per_host.follow(self.context, templates, now)

    def _marks(self, values: Values) -> Changes:
        declaration = self.declarations[values["name"]]
        rest = {key: declaration[key] for key in _NOT_OPTIONS if declaration.get(key)}
        return {"owner": self.owner, "declared": options.dump_json(values | rest)}

    def _revised(self, task: Task, values: Values, apps_in_use: set[str], now: datetime) -> Changes:
        if task.owner != self.owner and task.hold != Hold.RETIRED:
            if task.owner and task.owner.partition("/")[0] in apps_in_use:
                raise Invalid(f"{task.owner} declares a task of that name too; rename one of them")
            if task.action != values["action"]:
                raise Invalid(f"a task of that name exists with the action {task.action}; remove or rename it")
        edits = rows.edits(task) if task.declared else {"mode": task.mode} if task.mode != "auto" else {}
        changes = rows.revised(self.context, task, options.merge(values, edits), now, whole_minute=True)
        return changes | {key: value for key, value in self._marks(values).items() if getattr(task, key) != value}


def _retire(task: Task, now: datetime) -> Changes:
    """The row stays, slot and all, so that a rollback finds it as it was. An edited one becomes the operator's."""
    if task.hold == Hold.RETIRED:
        return {}
    return {"owner": None} if rows.edits(task) else {"hold": Hold.RETIRED.value, "held_since": now}
