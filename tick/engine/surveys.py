"""A busy tick's latest survey, and the database's time as that gives it."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from tick.store import idle_check
from tick.store.database import Database
from tick.store.idle_check import Survey
from tick.store.times import EPOCH
from tick.workers.messages import clock

_SERVES_IN_BACKLOG = 0.15
_SERVES_WHILE_POLLING = 0.5


class Surveys:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._latest: Survey | None = None
        self._taken_at, self._surveyed_now = 0.0, EPOCH  # the same moment, on `clock` and by the database

    def forget(self) -> None:
        """Rows have changed, so the next survey must be a new one."""
        self._latest = None

    def recent(self, *, in_backlog: bool, polling: bool) -> Survey | None:
        """The latest survey, if it will still do. A tick that polls for new work reads only the lanes again."""
        age = clock() - self._taken_at
        if self._latest is None or self._db.clock:
            return None
        if in_backlog and age < _SERVES_IN_BACKLOG:
            return self._latest
        if polling and age < _SERVES_WHILE_POLLING:
            self._latest = self._latest._replace(lanes=idle_check.heads(self._db))
            return self._latest
        return None

    def take(self, known_lanes: Mapping[int, datetime]) -> Survey:
        self._latest, self._taken_at = idle_check.survey(self._db, known_lanes), clock()
        self._surveyed_now = self._latest.now
        return self._latest

    def now(self) -> datetime:
        """The database's time, or a moment before it."""
        db = self._db
        return db.clock() if db.clock else self._surveyed_now + timedelta(seconds=clock() - self._taken_at)
