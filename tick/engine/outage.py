"""How long a tick keeps trying while its database is locked or gone."""

from tick.engine.held_claims import HeldClaims
from tick.engine.report import log
from tick.errors import Busy, Unavailable
from tick.workers.messages import clock

_RECONNECT_FOR = 5.0
_SAVE_FOR = 30.0
_REPORT_AFTER = 60.0


class Outage:
    """As a context manager, it swallows database errors for as long as trying again makes sense."""

    def __init__(self, held: HeldClaims) -> None:
        self._held = held
        self.error: Unavailable | None = None  # from the present turn of the loop
        self._since: float | None = None
        self._ending_since: float | None = None
        self._reported = False

    def next_turn(self, *, ending: bool) -> None:
        """`ending` says that the tick was told to stop, or that its lease has lapsed."""
        if self.error is None:
            self._since = None
        self.error = None
        if ending and self._ending_since is None:
            self._ending_since = clock()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if not isinstance(error, Unavailable):
            return False
        if self._since is None:
            self._since = clock()
            log.info("%s; trying again", error)
        self.error, lasted = error, clock() - self._since
        if lasted >= _REPORT_AFTER and not self._reported:
            self._reported = True
            self._held.reporter.problem(f"{error}; this has lasted a minute, and the tick keeps trying")
        if self._held.running:
            return True
        if self._held.count:  # results wait for as long as the lease protects them, and a little longer
            return self._ending_since is None or clock() - max(self._ending_since, self._since) < _SAVE_FOR
        return lasted < (self._held.lock_patience if isinstance(error, Busy) else _RECONNECT_FOR)

    @property
    def pause(self) -> float | None:
        """How long to wait before trying again, if this turn has failed."""
        return None if self.error is None else 0.02 if isinstance(self.error, Busy) else 0.1
