"""Holds what a tick owes the database until it is written, through any outage."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from tick.engine.recovery import updater
from tick.engine.shift import Shift
from tick.model import Claim, Outcome, Owner, Slot, Spec, Task
from tick.store import claims, leases
from tick.store.claims import Ending, Finished
from tick.tasks.context import Context

_WORTH_A_THREAD = 200


@dataclass
class Owed:
    endings: list[Ending] = field(default_factory=list)
    running: dict[int, tuple[Claim, Outcome]] = field(default_factory=dict)  # by task id
    locks: set[str] = field(default_factory=set)  # to be given back
    doubtful: list[tuple[int, Sequence[int]]] = field(default_factory=list)  # claims that ended in an error


def handed_back(task: Task) -> Ending:
    return Ending(Claim(task, Spec(), Slot(task.slot or datetime.min)), None)


class _Finishing(threading.Thread):
    def __init__(self, owner: Owner, endings: list[Ending], finish: Callable[[], Finished]) -> None:
        super().__init__(daemon=True)
        self.owner, self.endings, self._finish = owner, endings, finish
        self.result: Finished | Exception = Finished([], endings)

    def run(self) -> None:
        try:
            self.result = self._finish()
        except Exception as error:
            self.result = error


class Saver:
    def __init__(self, shift: Shift, context: Context) -> None:
        self._shift, self._context = shift, context
        self.owed: dict[Owner, Owed] = defaultdict(Owed)
        self.recurring_ended = False  # since someone last reset this
        self._finishing: _Finishing | None = None

    @property
    def held(self) -> int:
        """Claims that have ended, and are not yet released."""
        return sum(len(each.endings) for each in (*self.owed.values(), self._finishing) if each)

    @property
    def pending(self) -> bool:
        return bool(self.owed or self._finishing)

    def wait(self, timeout: float) -> None:
        """Sleeps, but no longer than until there is something to collect."""
        if self._finishing:
            self._finishing.join(timeout)
        else:
            time.sleep(timeout)

    def save(self) -> None:
        """After an error, the next call goes on from there.

        A large batch is finished on a second connection while the tick claims the next.
        """
        db = self._context.db
        if self._finishing and not self._finishing.is_alive():
            self._collect()
        for owner, owed in list(self.owed.items()):
            while owed.doubtful:
                owed.endings += map(handed_back, claims.claimed(db, owner.token, *owed.doubtful[-1]))
                owed.doubtful.pop()
            if owed.endings:
                self._collect()
                endings, owed.endings = owed.endings, []
                finish = partial(claims.finish, db, owner, endings, updater(self._context))
                self._finishing = _Finishing(owner, endings, finish)
                if db.can.row_locks and len(endings) >= _WORTH_A_THREAD:
                    self._finishing.start()
                else:
                    self._finishing.run()
                    self._collect()
            if owed.locks:
                leases.release(db, owner.token, owed.locks)
                owed.locks.clear()
            if owed.running:
                claims.announce(db, owner, list(owed.running.values()))
                owed.running.clear()
        for owner in [owner for owner, owed in self.owed.items() if owed == Owed()]:
            del self.owed[owner]

    def _collect(self) -> None:
        finishing, self._finishing = self._finishing, None
        if finishing is None:
            return
        if finishing.is_alive():
            finishing.join()
        result = finishing.result
        self.owed[finishing.owner].endings += finishing.endings if isinstance(result, Exception) else result.blocked
        if isinstance(result, Exception):
            raise result
        self._shift.finished(result.runs)
        self.recurring_ended |= any(run.options is None for run in result.runs)
