"""How a tick bears trouble: a database that is locked or gone, a lapsed lease, and signals to stop."""

from tick.engine.held_claims import Dispatcher
from tick.engine.shift import Shift, log
from tick.errors import Busy, Unavailable
from tick.workers.jobs import clock

_RECONNECT_FOR = 5.0
_SAVE_FOR = 30.0
_LONGEST_PAUSE = 0.25


class Patience:
    """As a context manager, it swallows database errors for as long as trying again makes sense."""

    def __init__(self, shift: Shift, dispatcher: Dispatcher, *, by_hand: bool = False) -> None:
        self._shift, self._dispatcher, self._by_hand = shift, dispatcher, by_hand
        self._error: Unavailable | None = None
        self._failing_since = 0.0
        self._failed_now = False
        self._ending_since: float | None = None
        self._signalled_at: float | None = None
        self._cut_off = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if not isinstance(error, Unavailable):
            return False
        if self._error is None:
            self._failing_since = clock()
            log.info("%s; trying again", error)
        self._error, self._failed_now = error, True
        failing_for = clock() - self._failing_since
        dispatcher = self._dispatcher
        if dispatcher.working:
            return True
        if dispatcher.held:  # results wait for as long as the lease protects them, and a little longer
            return self._ending_since is None or clock() - max(self._ending_since, self._failing_since) < _SAVE_FOR
        return failing_for < (self._shift.context.db.patience if isinstance(error, Busy) else _RECONNECT_FOR)

    def may_claim(self) -> bool:
        """Also acts on signals: unstarted claims go back at once, and runs are cut off after the grace."""
        shift, dispatcher = self._shift, self._dispatcher
        if not self._failed_now:
            self._error = None
        self._failed_now = False
        if shift.keeper and shift.keeper.lapsed and self._ending_since is None:
            self._ending_since = clock()
            shift.problem("this tick could not renew its lease in time, so its runs were stopped")
        if shift.signals and self._signalled_at is None:
            self._signalled_at = self._ending_since = clock()
            dispatcher.recall()
        if self._signalled_at is not None and not self._cut_off:
            waited = clock() - self._signalled_at >= shift.context.settings.shutdown_grace
            if self._by_hand or waited or shift.signals > 1:
                self._cut_off = True
                if self._by_hand:
                    dispatcher.stop_all("cancelled", "interrupted")
                else:
                    dispatcher.stop_all("lost", "cut off because its tick was told to stop")
        return self._ending_since is None and dispatcher.capacity > 0

    def pause(self, wanted: float) -> float:
        """How long to wait now."""
        if self._failed_now:
            return 0.02 if isinstance(self._error, Busy) else 0.1
        if self._dispatcher.unsaved:
            return min(max(wanted, 0), 0.05)
        return min(max(wanted, 0), _LONGEST_PAUSE)

    def finish(self) -> None:
        """A tick whose last attempt failed did not do its job."""
        if self._error and self._failed_now and not self._shift.signals:
            raise self._error
