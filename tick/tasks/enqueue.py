"""Adds one-offs for the application."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from tick.config import options
from tick.errors import Invalid
from tick.model import Spec
from tick.registry import BUILT_IN
from tick.schedule import slots
from tick.schedule.durations import parse_duration
from tick.schedule.times import parse_time
from tick.store import caller, database, locked_rows, queue
from tick.store.caller import Steps
from tick.tasks import rows
from tick.tasks.context import Context

Params = Mapping[str, Any] | None

_OF_ONE_CALL = frozenset({"name", "at", "delay"})
_REFUSED = {"cron", "every", "after", "manual", "params", "action"}
_MOST_POLICIES = 10_000


class _Policy:
    """An action with options, parsed once for all the calls that give the same ones."""

    def __init__(self, context: Context, action: str, given: Mapping[str, Any]) -> None:
        values = options.clean(given)
        if refused := _REFUSED & values.keys():
            raise Invalid(f"enqueue adds one-offs, and takes no {min(refused)}", min(refused))
        values = rows.complete(context, values | {"name": "-", "action": options.parse_option("action", action)}, None)
        self.spec = spec = context.spec(values)
        self.columns = queue.Columns(
            {k: v for k, v in options.to_columns(values).items() if k not in ("name", "params")}
        )
        if spec.action not in BUILT_IN:
            rows.check_runnable(context, Spec(when=spec.when))
            self.parameters = context.registry.parameters(spec.action)
            self.parameters.prepare()


_policies: WeakKeyDictionary[Context, dict[tuple[Any, ...], _Policy]] = WeakKeyDictionary()


def _policy(context: Context, action: str, given: Mapping[str, Any]) -> _Policy:
    shared = {key: value for key, value in given.items() if value is not None and key not in _OF_ONE_CALL}
    key = (action, action in context.registry.actions, repr(shared))
    known = _policies.get(context) or _policies.setdefault(context, {})
    if (policy := known.get(key)) is None:
        if len(known) >= _MOST_POLICIES:
            known.clear()
        policy = known[key] = _Policy(context, action, shared)
    return policy


class Batch:
    """One-offs that have been checked, and wait to be written. `given` holds their options, and may hold `delay`."""

    def __init__(self, context: Context, action: str, many: Iterable[Params], given: Mapping[str, Any]) -> None:
        self._db, self._policy = context.db, _policy(context, action, given)
        self._name = _name(given.get("name"), self._policy.spec)
        self._at = options.parse_option("at", given.get("at"))
        self._delay = _seconds(given.get("delay"), self._at)
        if self._at:  # This host's clock is good enough to find a mistake before the caller's transaction is touched.
            self._slot(datetime.now(UTC))
        dump: Callable[[Params], str | None] = partial(_dump_built_in, context, self._policy.spec)
        if self._policy.spec.action not in BUILT_IN:
            dump = self._policy.parameters.dump
        self._params = list(map(dump, many))
        self.names = [self._name] if self._name else _made_up_names(self._policy.spec.action, len(self._params))
        self.added = True  # until `unique_for` says otherwise

    def write(self, connection: Any) -> None:
        db = self._db
        if connection is not None:
            caller.run(db, connection, self.steps, together=bool(self._name) or len(self.names) > 1)
        elif len(self.names) > 1:
            queue.load_many(db, self._tasks(database.now(db)), self._policy.columns)
        else:  # An application lives long, so it is worth having SQLAlchemy keep its connections.
            db.call(lambda tx: caller.run(db, tx, self.steps), transaction=True)

    def steps(self) -> Steps["Batch"]:
        db, policy = self._db, self._policy
        if isinstance(self._at, datetime):
            tasks = self._tasks(self._at)
        else:
            tasks = self._tasks((yield from locked_rows.now(db)) if self._at or len(self.names) > 1 else None)
        if self._name:
            self.added = yield from queue.add_named(db, tasks[0], policy.columns, policy.spec.unique_for)
        elif len(tasks) == 1:
            yield from queue.add(db, tasks[0], policy.columns)
        else:
            yield from queue.add_many(tasks, policy.columns)
        return self

    def _tasks(self, now: datetime | None) -> Sequence[queue.OneOff]:
        """Without `now`, the database adds the delay to its own time."""
        spec = self._policy.spec
        if now is None:
            seconds = [self._delay + slots.offset(spec, name).total_seconds() for name in self.names]
            return list(map(queue.OneOff, self.names, self._params, seconds))
        slot = self._slot(now)
        times = [slot + slots.offset(spec, name) for name in self.names] if spec.jitter else [slot] * len(self.names)
        return list(map(queue.OneOff, self.names, self._params, times))

    def _slot(self, now: datetime) -> datetime:
        if not self._at:
            return now + timedelta(seconds=self._delay)
        try:
            return parse_time(self._at, self._policy.spec.timezone or self._db.can.timezone, now)
        except Invalid as error:
            raise Invalid(f"at: {error}", "at") from None


def enqueue(context: Context, action: str, many: Iterable[Params], given: Mapping[str, Any]) -> list[str]:
    """Adds a task for each set of parameters, all or none. Returns their names, or none if `unique_for` prevents it."""
    batch = Batch(context, action, many, given)
    batch.write(None)
    return batch.names if batch.added else []


def _dump_built_in(context: Context, spec: Spec, params: Params) -> str | None:
    text = options.dump_params(params)
    rows.check_runnable(context, Spec(action=spec.action, params=params, when=spec.when))
    return text


def _name(given: Any, spec: Spec) -> str | None:
    name: str | None = None if given is None else options.parse_option("name", given)
    if name == "":
        raise Invalid("name: it is blank; leave it out to have one made up", "name")
    if spec.unique_for and not name:
        raise Invalid("unique_for keeps a name from being enqueued twice, so it needs one; give name=", "unique_for")
    return name


def _made_up_names(action: str, count: int) -> list[str]:
    # Names that grow with time keep the index of names cheap to write. Django wants them under 64 characters.
    prefix = f"{action[:41]}:{time.time_ns() // 1_000_000:x}{os.urandom(5).hex()}"
    return [f"{prefix}-{number:06x}" if number else prefix for number in range(count)]


def _seconds(delay: Any, at: Any) -> float:
    if delay is None:
        return 0.0
    if at:
        raise Invalid("at and delay are both given; choose one", "delay")
    try:
        return parse_duration(delay)
    except Invalid as error:
        raise Invalid(f"delay: {error}", "delay") from None
