"""Signals that ask a tick to stop."""

import signal
import threading
import time
from contextlib import ExitStack
from typing import Protocol, Self

from tick.tasks.context import Context

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Runs(Protocol):
    def recall(self) -> None: ...
    def stop_all(self, status: str, reason: str) -> None: ...


class Shutdown:
    """Counts the signals while it is entered."""

    def __init__(self, context: Context, *, by_hand: bool = False) -> None:
        self._context, self._by_hand = context, by_hand
        self._signals = 0
        self._began: float | None = None
        self._cut_off = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and not self._context.inline:
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._stack.callback(signal.signal, number, signal.signal(number, self._count))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _count(self, *_: object) -> None:
        self._signals += 1

    @property
    def requested(self) -> bool:
        return bool(self._signals)

    def carry_out(self, held: Runs) -> None:
        """Hands unstarted claims back at once, and cuts runs off after the grace or at a second signal."""
        if self._began is None:
            self._began = time.monotonic()
            held.recall()
        waited = time.monotonic() - self._began >= self._context.settings.shutdown_grace
        if not self._cut_off and (self._by_hand or waited or self._signals > 1):
            self._cut_off = True
            if self._by_hand:
                held.stop_all("cancelled", "interrupted")
            else:
                held.stop_all("lost", "cut off because its tick was told to stop")
