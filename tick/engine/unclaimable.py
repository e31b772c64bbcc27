"""Keeps a row that cannot be claimed from holding up the rows behind it."""

from collections.abc import Iterable, Sequence

from tick.engine.report import Reporter
from tick.errors import Busy, Refused
from tick.store.database import Database
from tick.workers.messages import clock

_AVOID_LOCKED_FOR = 5.0
_AVOID_MISSED_FOR = 1.0
_SEARCH_ENDS_AT = 5000


class Unclaimable:
    """A claim fails as a whole, so the row at fault is found by claiming fewer at a time."""

    def __init__(self, db: Database, reporter: Reporter) -> None:
        self._db, self._reporter = db, reporter
        self._avoided_until: dict[int, float] = {}
        self.fetch_limit: int | None = None  # set during a search

    def ids(self) -> set[int]:
        """The rows to leave alone just now."""
        self._avoided_until = {id: until for id, until in self._avoided_until.items() if clock() < until}
        return set(self._avoided_until)

    def note_missed(self, ids: Iterable[int]) -> None:
        """These had their turn in a group or a rate and were not won. Locked ones would take every turn."""
        self._avoided_until.update(dict.fromkeys(ids, clock() + _AVOID_MISSED_FOR))

    def note_success(self) -> None:
        if self.fetch_limit:
            self.fetch_limit = self.fetch_limit * 5 // 4 + 1 if self.fetch_limit < _SEARCH_ENDS_AT else None

    def note_failure(self, ids: Sequence[int], error: Busy | Refused) -> None:
        db = self._db
        if isinstance(error, Busy) and (db.can.row_locks or db.file or not db.can.transactions):
            return  # there a claim skips locked rows, or waits only for whole tables
        self.fetch_limit = max(len(ids) // 2, 1)
        if len(ids) == 1 and isinstance(error, Refused):
            self._avoided_until[ids[0]] = float("inf")
            self._reporter.problem(f"the task with the id {ids[0]} cannot be claimed: {error}")
        elif len(ids) == 1:
            self._avoided_until[ids[0]] = clock() + _AVOID_LOCKED_FOR
