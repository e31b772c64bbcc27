"""Runs one job, in this process, and turns whatever happens into a result."""

import json
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from types import CoroutineType
from typing import Any

from tick.config.options import dump_json
from tick.errors import Invalid, Later, RunFailed, Skip, TickError
from tick.registry import Action, Condition, Registry
from tick.schedule.durations import parse_duration
from tick.workers.capture import clip
from tick.workers.jobs import TERMINATED, Job, Order, Result, clock

ERROR_LIMIT = 16 * 1024
RESULT_LIMIT = 64 * 1024
_OUR_FOLDER = __file__.rpartition("/workers/")[0] + "/"

_job: Job | None = None


@dataclass(frozen=True)
class Current:
    """The run that is going on."""

    task: str
    scheduled_for: datetime
    attempt: int
    merged: int
    trigger: str
    user: str | None


def current() -> Current:
    """Tells a task about its own run. It works in the task's threads too."""
    if _job is None:
        raise TickError("current() was called outside a run; use tick.testing to call a task as tick would")
    name, _, slot, attempt, merged, trigger, user = _job
    return Current(name, datetime.fromtimestamp(slot, UTC), attempt, merged, trigger, user)


class Stopped(BaseException):
    """Raised inside a task on SIGTERM, so that its `finally` blocks run and the traceback shows where it was."""


class Performer:
    def __init__(
        self,
        registry: Registry,
        find: Callable[[str], Action],
        objection: Callable[[str, Mapping[str, Any]], str | None],
    ) -> None:
        """`find` gives any action by name, as a function. `objection` runs a shell condition, and says why it is no."""
        self._registry = registry
        self._find = find
        self._objection = objection
        self._start_hooks = list(registry.start_hooks)
        self._loop: Any = None

    def prepare(self, order: Order) -> Callable[[Job], Result]:
        """A function that runs each job of a batch."""
        if order.supplier:
            return partial(self._perform, partial(self._supply, order.action), None)
        action = self._find(order.action)
        ours = order.action in self._registry.actions
        hooked = ours and (action.command is None or callable(action.when))
        plain = not (action.when or order.when or (hooked and (self._start_hooks or self._registry.run_hooks)))
        if plain and action.function:
            return partial(self._perform, action.function, RESULT_LIMIT)
        return partial(self._perform, partial(self._guarded, action, order.when, bool(hooked)), RESULT_LIMIT)

    def _perform(self, function: Callable[..., Any], result_limit: int | None, job: Job) -> Result:
        global _job
        _job = job
        status, error, value, later = "ok", None, None, None
        started = clock()
        try:
            try:
                returned = function(**_arguments(job[1])) if job[1] else function()
                if returned is not None:
                    value = _as_json(self._awaited(returned), result_limit)
            except Later as request:
                later = parse_duration(request.delay)
                status, error = "skipped", str(request) or "asked to run again later"
            finally:
                _job = None
        except Skip as skip:
            status, error = "skipped", _message(skip) or "skipped itself"
        except RunFailed as failure:
            status, error = "failed", str(failure)
        except BaseException as failure:
            if not (isinstance(failure, SystemExit) and not failure.code):
                status, error = TERMINATED if isinstance(failure, Stopped) else "failed", _describe(failure)
        return status, started, clock() - started, error and clip(error, ERROR_LIMIT), value, later, None

    def _guarded(self, action: Action, when: str | None, hooked: bool, /, **params: Any) -> Any:
        with ExitStack() as stack:
            if hooked:
                self._enter_hooks(stack)
            place = action.command or (params if action.name == "command" else {})
            if current().trigger not in ("manual", "retry"):
                self._ask(action.when, place)
                self._ask(when, place)
            assert action.function
            return self._awaited(action.function(**params))

    def _supply(self, name: str) -> list[dict[str, Any]]:
        with ExitStack() as stack:
            self._enter_hooks(stack)
            supplied = self._awaited(self._registry.suppliers[name][0]())
            if supplied is None:
                raise RunFailed("it returned None; return an empty list to retire all of its tasks")
            return [self._named(dict(task)) for task in supplied]

    def _named(self, task: dict[str, Any]) -> dict[str, Any]:
        plain = {
            key: value.total_seconds() if hasattr(value, "total_seconds") else value for key, value in task.items()
        }
        return plain | {"action": self._registry.action_name(task.get("action", ""))}

    def _enter_hooks(self, stack: ExitStack) -> None:
        while self._start_hooks:  # one that fails is tried again by the next run
            self._awaited(self._start_hooks[0]())
            del self._start_hooks[0]
        for hook in self._registry.run_hooks:
            stack.enter_context(hook())

    def _ask(self, condition: Condition | None, place: Mapping[str, Any]) -> None:
        if isinstance(condition, str):
            if objection := self._objection(condition, place):
                raise Skip(objection)
        elif condition and not self._awaited(condition()):
            raise Skip(f"the condition {getattr(condition, '__name__', 'when')} said no")

    def _awaited(self, value: Any) -> Any:
        if not isinstance(value, CoroutineType):
            return value
        import asyncio

        # One loop for the worker's life, so that clients which tasks keep between runs stay usable.
        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():
                self._loop.run_until_complete(asyncio.wait([task]))

    def close(self) -> None:
        if self._loop:
            self._loop.close()


def _arguments(text: str) -> dict[str, Any]:
    try:
        params = json.loads(text)
    except ValueError as error:
        raise RunFailed(f"params: not valid JSON: {error}") from None
    if not isinstance(params, dict | None):
        raise RunFailed("params: not a JSON object")
    return params or {}


def _as_json(value: Any, limit: int | None) -> str | None:
    """The work is done by now, so a value that JSON cannot hold is kept as text instead of failing the run."""
    if value is None:
        return None
    if limit is None:
        return dump_json(value)
    try:
        text = dump_json(value)
    except Exception:
        text = dump_json(_message(value, repr))
    return text if len(text.encode()) <= limit else dump_json(clip(text, limit // 6))


def _message(thing: object, show: Callable[[object], str] = str) -> str:
    try:
        return show(thing)
    except Exception:
        return f"<unprintable {type(thing).__name__}>"


def _describe(error: BaseException) -> str:
    """One line that says what went wrong, then the traceback from the task's own code on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    if isinstance(error, Stopped):
        return "stopped by SIGTERM" + (f"\n\nIt was at:\n{''.join(traceback.format_tb(frames)[:-1])}" if frames else "")
    summary = f"{type(error).__name__}: {_message(error)[:500]}".rstrip(": ").partition("\n")[0]
    if frames is None and isinstance(error, TypeError | Invalid):
        return summary
    return f"{summary}\n\n{''.join(traceback.format_exception(type(error), error, frames))}"
