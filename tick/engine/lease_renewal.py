"""Renews a tick's leases, and tells its guardian until when their runs are safe.

On a server, a lease is taken no sooner than a grace after it was marked, and marked no sooner than it expires.
So runs are safe for a lease plus a grace after a renewal was sent, and for a grace after a read that found no
mark was sent: a backup that blocks writes stops nothing. The deadline leaves half the grace for stopping them.
On SQLite the guardian's file lock keeps the lease from being taken, so it is enough that this process is alive.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tick.errors import Unavailable
from tick.model import Owner
from tick.store import leases
from tick.tasks.context import Context
from tick.workers.messages import Link, clock

_FOR_EVER = 1e9


@dataclass
class _Lease:
    token: str
    seconds: float
    deadline: float = float("inf")
    renewed_at: float = 0.0
    lapsed: bool = False

    @property
    def pace(self) -> float:
        return min(self.seconds / 4, leases.grace(self.seconds) / 8)


class LeaseRenewer:
    def __init__(self, context: Context, link: Link, trigger: str) -> None:
        self._db, self._link, self._trigger = context.db.with_patience(0), link, trigger
        self._renews = not (context.inline or context.db.clock)  # in users' tests, tick starts no thread
        self.tick = leases.new_tick_id()
        self._leases: dict[float, _Lease] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []

    def _token(self, seconds: float) -> str:
        """The token of this tick's lease of that length."""
        if seconds not in self._leases:
            lease, sent = _Lease(leases.new_token(self.tick), seconds), clock()
            length = _FOR_EVER if self._db.clock else seconds  # a simulated clock leaps, and no thread renews
            leases.begin(self._db, lease.token, self._db.settings.host, self._trigger, length)
            self._renewed(lease, sent)
            self._leases[seconds] = lease
            if self._renews:
                # Two threads, because a write can hang for as long as the disk is full.
                for step in (self._renew, self._confirm):
                    self._threads.append(threading.Thread(target=self._repeat, args=(step, lease), daemon=True))
                    self._threads[-1].start()
        return self._leases[seconds].token

    def owner(self, seconds: float | None = None) -> Owner:
        """Who holds this tick's claims on tasks with that `lease` option."""
        return Owner(self._token(seconds or self._db.settings.lease), self._db.settings.host, self._trigger)

    @property
    def tokens(self) -> set[str]:
        return {lease.token for lease in self._leases.values()}

    @property
    def lapsed(self) -> bool:
        now = clock()
        return self._renews and any(lease.lapsed or now >= lease.deadline for lease in self._leases.values())

    def stop(self) -> None:
        with self._lock:
            self._closed.set()
        for thread in self._threads:
            thread.join(0.5)

    def release(self, *, in_doubt: bool) -> None:
        for token in self.tokens:
            with suppress(Unavailable):  # it expires by itself
                (leases.abandon if in_doubt else leases.end)(self._db.with_patience(5), token)

    def _repeat(self, step: Callable[[_Lease], None], lease: _Lease) -> None:
        # Renewals go on after a lapse: results that are still to be saved stay ours while nobody has taken over.
        while not self._closed.wait(lease.pace):
            with suppress(Unavailable):
                step(lease)

    def _renew(self, lease: _Lease) -> None:
        sent = clock()
        if leases.renew(self._db, lease.token, lease.seconds):
            self._renewed(lease, sent)
        else:
            self._extend(lease, None)

    def _renewed(self, lease: _Lease, sent: float) -> None:
        lease.renewed_at = sent
        self._extend(lease, sent + lease.seconds)

    def _confirm(self, lease: _Lease) -> None:
        sent = clock()
        if sent - lease.renewed_at < 2 * lease.pace:
            return
        if self._db.file:
            self._extend(lease, sent + lease.seconds)
        elif leases.unmarked(self._db, lease.token):
            self._extend(lease, sent)

    def _extend(self, lease: _Lease, unmarked_until: float | None) -> None:
        """Without a time, the lease is dead and its runs are stopped at once."""
        grace = leases.grace(lease.seconds)
        with self._lock:
            before = lease.deadline
            deadline = 0.0 if unmarked_until is None else unmarked_until + grace / 2
            if lease.lapsed or self._closed.is_set() or (unmarked_until and deadline <= before < float("inf")):
                return
            self._link.extend(lease.token, deadline, grace / 4)
            # The guardian may have acted on the old deadline before it heard of this one.
            lease.lapsed = clock() >= before
            lease.deadline = deadline
