"""Ended claims that are yet to be saved. They wait out any outage, and none holds up another."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

from tick.errors import Busy, Invalid, Refused, Unavailable
from tick.model import Claim, Owner, Run, Task
from tick.store import claims
from tick.store.claims import Ending, Finished
from tick.tasks.context import Context
from tick.workers.messages import clock

REPORT_LOCKED_AFTER = 30.0
GIVE_UP_LOCKED_AFTER = 600.0


class _Way(IntEnum):
    """The ways of saving one claim that the database refuses, in the order in which they are tried."""

    WHOLE = 0
    WITH_LESS = 1
    WITHOUT_HISTORY = 2
    SET_ASIDE = 3
    SET_ASIDE_WITHOUT_HISTORY = 4


_WHAT_WAS_DONE = {
    _Way.WITH_LESS: "its run was saved without parameters, output and result",
    _Way.WITHOUT_HISTORY: "its run is missing from history",
    _Way.SET_ASIDE: "the task was set aside",
    _Way.SET_ASIDE_WITHOUT_HISTORY: "the task was set aside, and its run is missing from history",
}


@dataclass
class _Part:
    """Claims that are saved in one transaction."""

    owner: Owner
    endings: list[Ending]
    since: float = field(default_factory=clock)
    not_before: float = 0.0
    way: _Way = _Way.WHOLE
    cause: str = ""  # of the first refusal
    told_locked: bool = False


@dataclass
class Written:
    runs: list[Run] = field(default_factory=list)
    released: int = 0
    problems: list[str] = field(default_factory=list)
    abandoned: bool = False  # a claim was left for recovery
    error: Exception | None = None


class PendingWrites:
    def __init__(self, context: Context, *, recorded: bool = False) -> None:
        """`recorded` says that history has these runs already."""
        self._context, self._recorded = context, recorded
        self._new: dict[Owner, _Part] = {}
        self._retries: list[_Part] = []
        self._writing: list[_Part] = []  # these belong to the thread while it lives
        self._thread: threading.Thread | None = None
        self._result: tuple[Written, list[_Part]] | None = None
        self.give_up_after = GIVE_UP_LOCKED_AFTER

    def endings_of(self, owner: Owner) -> list[Ending]:
        """The list to add an owner's ended claims to."""
        return (self._new.get(owner) or self._new.setdefault(owner, _Part(owner, []))).endings

    def _parts(self) -> tuple[_Part, ...]:
        return *self._new.values(), *self._retries, *self._writing

    @property
    def count(self) -> int:
        return sum(len(part.endings) for part in self._parts())

    @property
    def new_count(self) -> int:
        return sum(len(part.endings) for part in self._new.values())

    @property
    def waited(self) -> float:
        return max((clock() - part.since for part in self._new.values()), default=0)

    @property
    def is_writing(self) -> bool:
        return self._thread is not None

    def tasks(self) -> Iterator[Task]:
        return (ending.claim.task for part in self._parts() for ending in part.endings)

    def collect(self, *, wait: bool = False) -> Written | None:
        """What came of the last `write`, once it has ended."""
        if self._thread:
            self._thread.join(None if wait else 0)
        if self._result is None:
            return None
        (written, left), self._result, self._thread, self._writing = self._result, None, None, []
        self._retries += left
        return written

    def write(self, *, on_thread: bool = False) -> None:
        """Writes what is ready. Call `collect` before the next write."""
        now = clock()
        self._writing = [
            part for part in (*self._new.values(), *self._retries) if part.not_before <= now and part.endings
        ]
        self._new, self._retries = {}, [part for part in self._retries if part.not_before > now]
        if self._writing and on_thread:
            self._thread = threading.Thread(target=self._write_all, daemon=True)
            self._thread.start()
        elif self._writing:
            self._write_all()

    def _write_all(self) -> None:
        written, left, todo = Written(), [], self._writing[::-1]
        while todo and not written.error:
            part = todo.pop()
            try:
                left += self._write(part, written)
            except Refused as refusal:
                todo += self._after_refusal(part, refusal, written)
            except Busy as error:
                written.error = error
                todo[:0] = self._after_lock_wait(part, written)
            except Exception as error:
                written.error = error
                todo.append(part)
        self._result = written, todo[::-1] + left

    def _write(self, part: _Part, written: Written) -> list[_Part]:
        """Returns what is left of the part, because someone else has locked those rows."""
        finished = self._finish(part)
        written.runs += finished.runs
        written.released += len(part.endings) - len(finished.blocked)
        if finished.blocked:
            return self._retry_locked(
                replace(part, endings=finished.blocked), written, pause=min(0.02 + (clock() - part.since) / 4, 0.5)
            )
        if part.way:
            written.problems.append(f"{_name(part)} could not be saved, so {_WHAT_WAS_DONE[part.way]}: {part.cause}")
        return []

    def _finish(self, part: _Part) -> Finished:
        db, way = self._context.db, part.way
        recorded = self._recorded or way in (_Way.WITHOUT_HISTORY, _Way.SET_ASIDE_WITHOUT_HISTORY)
        if way >= _Way.SET_ASIDE:
            return claims.set_aside(db, part.owner, part.endings[0], _plain(part.cause), recorded=recorded)
        endings = [_with_less(part.endings[0])] if way else part.endings
        return claims.finish(db, part.owner, endings, self._reread, recorded=recorded)

    def _after_refusal(self, part: _Part, refusal: Refused, written: Written) -> list[_Part]:
        if len(part.endings) > 1:
            return _halves(part)
        if part.way < max(_Way):
            return [replace(part, way=_Way(part.way + 1), cause=part.cause or str(refusal))]
        written.problems.append(f"{_name(part)} could not be saved at all, and stays claimed: {part.cause}")
        written.abandoned = True
        return []

    def _after_lock_wait(self, part: _Part, written: Written) -> list[_Part]:
        """Where a statement waits for single rows, halving finds the ones that are locked."""
        db = self._context.db
        if db.file or not db.can.transactions:
            return [part]
        if len(part.endings) > 1:
            return _halves(part)
        try:
            return self._retry_locked(part, written, pause=1)
        except Unavailable:
            return [part]

    def _retry_locked(self, part: _Part, written: Written, pause: float) -> list[_Part]:
        waited = clock() - part.since
        if waited >= self.give_up_after:
            # Recovery applies a recorded outcome, so the runs are not repeated.
            if not self._recorded:
                written.runs += claims.record_only(self._context.db, part.owner, part.endings)
            written.problems.append(f"{_name(part)} is still locked by someone else, and is left for a later tick")
            written.abandoned = True
            return []
        if waited >= REPORT_LOCKED_AFTER and not part.told_locked:
            written.problems.append(f"{_name(part)} cannot be saved while someone else's transaction locks its row")
            part.told_locked = True
        return [replace(part, not_before=clock() + pause)]

    def _reread(self, claim: Claim, task: Task) -> Claim:
        """Brings a claim up to date with its row, which someone changed while it was held."""
        if task.next_run_at != claim.task.next_run_at:  # plain SQL gave it another time, or asked for a new plan
            task = task._replace(moved=1)
        try:
            return Claim(task, self._context.policy(task), claim.slot)
        except Invalid:  # its times stay as they are, and the next claim sets it aside
            return Claim(task._replace(moved=1), claim.spec, claim.slot)


def _halves(part: _Part) -> list[_Part]:
    middle = len(part.endings) // 2
    return [replace(part, endings=part.endings[middle:]), replace(part, endings=part.endings[:middle])]


def _name(part: _Part) -> str:
    others = f" (and {len(part.endings) - 1:,} more)" if len(part.endings) > 1 else ""
    return f"task {part.endings[0].claim.task.name}{others}"


def _plain(text: str) -> str:
    return text[:500].encode("ascii", "backslashreplace").decode()


def _with_less(ending: Ending) -> Ending:
    claim, outcome = ending
    if outcome:
        error = outcome.error and _plain(outcome.error.partition("\n")[0])
        outcome = outcome._replace(error=error, output=None, result=None, progress=None)
    return Ending(claim._replace(task=claim.task._replace(params=None)), outcome)
