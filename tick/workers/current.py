"""What a task can learn of its own run, and what it can save about it."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tick.config import params
from tick.config.options import dump_json
from tick.errors import ClaimLost, Fail, Invalid, TickError
from tick.registry import Registry
from tick.schedule import checkpoints
from tick.schedule.times import load_zone
from tick.store import caller, run_marks
from tick.store.database import Database
from tick.workers.capture import clip
from tick.workers.messages import Job, Order

if TYPE_CHECKING:
    from asyncio import Task

CHECKPOINT_LIMIT = 64 * 1024
_MESSAGE_LIMIT = 1000


class Surroundings(NamedTuple):
    """What all the runs of one worker have in common."""

    registry: Registry
    db: Database
    send_progress: Callable[[int, str], object]


class Current:
    """The run that is going on."""

    __slots__ = ("_around", "_job", "_order", "_subtasks", "_write")

    def __init__(self, job: Job, order: Order, around: Surroundings) -> None:
        self._job, self._order, self._around = job, order, around
        self._subtasks: set[Task[Any]] | None = None  # the asyncio tasks that it has started
        self._write: Callable[[str], object] | None = None  # takes its output, where runs share a worker

    def __repr__(self) -> str:
        return f"<attempt {self.attempt} of {self.task} for {self.scheduled_for.isoformat()}>"

    @property
    def task(self) -> str:
        return self._job.task

    @property
    def scheduled_for(self) -> datetime:
        """The slot, in the task's zone."""
        return datetime.fromtimestamp(self._job.slot, load_zone(self._job.zone or "UTC"))

    @property
    def attempt(self) -> int:
        return self._job.attempt

    @property
    def merged(self) -> int:
        """How many earlier slots this run stands for."""
        return self._job.merged

    @property
    def trigger(self) -> str:
        return self._order.trigger

    @property
    def user(self) -> str | None:
        return self._job.user

    @property
    def last_checkpoint(self) -> Any:
        """What an earlier attempt at this slot saved last, or None."""
        return checkpoints.read(self._job.checkpoints, self._job.checkpoint_key)

    def will_retry(self, error: BaseException) -> bool:
        """Whether another attempt follows if the run fails with this exception."""
        return self._job.has_retries and not self._is_final(error)

    def _is_final(self, error: BaseException) -> bool:
        action = self._around.registry.actions.get(self._job.action)
        return isinstance(error, Fail) or bool(action and action.retry_on and not isinstance(error, action.retry_on))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Says how far the run has come. It reaches the database within about a second, and never blocks."""
        message = None if message is None else clip(str(message), _MESSAGE_LIMIT)
        numbers = {"done": _number("done", done), "total": None if total is None else _number("total", total)}
        self._around.send_progress(self._job.task_id, dump_json(numbers | {"message": message}))

    def complete(self, connection: Any) -> None:
        """Marks the run as done in your transaction. Once that commits, the work is never repeated."""
        self._check(caller.run(self._around.db, _given(connection), self._completing(), together=False))

    async def acomplete(self, connection: Any) -> None:
        """`complete` for an asynchronous connection."""
        self._check(await caller.arun(self._around.db, _given(connection), self._completing(), together=False))

    def checkpoint(self, value: Any, *, connection: Any = None) -> None:
        """Saves a JSON value for the next attempt at this slot: in your transaction, or else at once."""
        self._check(caller.run(self._around.db, connection, self._saving(value), together=False))

    async def acheckpoint(self, value: Any, *, connection: Any = None) -> None:
        """`checkpoint` for an asynchronous connection."""
        self._check(await caller.arun(self._around.db, connection, self._saving(value), together=False))

    def _completing(self) -> Callable[[], caller.Steps[bool]]:
        return partial(run_marks.complete, self._job.task_id, self._order.token, self._order.claim)

    def _saving(self, value: Any) -> Callable[[], caller.Steps[bool]]:
        job, order = self._job, self._order
        try:
            text = params.dump_result(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"a checkpoint must be JSON: {error}") from None
        if (size := len(text.encode())) > CHECKPOINT_LIMIT:
            raise Invalid(f"the checkpoint has {size:,} bytes, over the limit of 64 KB; save a position instead")
        stored = checkpoints.with_value(job.checkpoints, job.checkpoint_key, json.loads(text))
        return partial(run_marks.checkpoint, job.task_id, order.token, order.claim, stored)

    def _check(self, still_claimed: bool) -> None:
        if not still_claimed:
            raise ClaimLost(f"this run no longer holds {self.task}, so another may do its work; roll back")


def _given(connection: Any) -> Any:
    if connection is None:
        raise Invalid("complete needs the connection whose transaction does the work", "connection")
    return connection


def _number(name: str, value: Any) -> float:
    try:
        number = float(value)
        return int(number) if number == int(number) else number
    except (TypeError, ValueError, OverflowError):
        raise Invalid(f"progress: {name} must be a finite number, not {value!r:.40}") from None


run_of_context: ContextVar[Current | None] = ContextVar("tick_run", default=None)
"""The run that an asyncio task belongs to."""

only_run: list[Current | None] = [None]
"""The run of a worker that does one at a time. Its threads see this too, which a context variable would not give."""


def current() -> Current:
    """Tells a task about its own run."""
    if run := only_run[0] or run_of_context.get():
        return run
    raise TickError("current() was called outside a run; use tick.testing to call a task as tick would")
