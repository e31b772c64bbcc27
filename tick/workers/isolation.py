"""Keeps what one run changes in its process from reaching the next."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps each answer in an enum, which costs more than a run
import ctypes
import os
import resource
import signal
import sys
import time

from tick.workers.messages import clock

MOST_GROWTH = 200 * 1024 * 1024
"""A worker is replaced once its memory has grown by this much, or has doubled if that is more."""

_SIGNALS = sorted(int(number) for number in signal.Signals if number not in (signal.SIGKILL, signal.SIGSTOP))
_CPU_TIMERS = (signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_INSPECT_EVERY = 0.001
_flush_c_streams = ctypes.PyDLL(None).fflush


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _limits() -> tuple[object, ...]:
    """A process cannot take back a change of user, a lower priority or a lower limit."""
    standing = os.geteuid(), os.getegid(), os.getpriority(os.PRIO_PROCESS, 0)
    return standing, *map(resource.getrlimit, _LIMITS), *(any(signal.getitimer(each)) for each in _CPU_TIMERS)


class Baseline:
    """The state of the process once the app and its start hooks have set it up."""

    def __init__(self, output: int) -> None:
        self._output = output
        self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._handlers = list(map(_signal.getsignal, _SIGNALS))
        self._mask = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._has_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        self._environ = dict(os.environ)
        self._encoded_environ = dict(os.environ._data)  # type: ignore[attr-defined]  # quick to compare
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._limits = _limits()
        self._memory, self._modules = _peak_memory(), len(sys.modules)
        self._inspect_at = 0.0

    def close(self) -> None:
        os.close(self._folder)

    def restore(self) -> bool:
        """Flushes a run's output and undoes its changes. False if the worker must be replaced."""
        if not self._has_alarm:
            signal.alarm(0)
        if list(map(_signal.getsignal, _SIGNALS)) != self._handlers:
            self._restore_handlers()
        _signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        if os.environ._data != self._encoded_environ:  # type: ignore[attr-defined]
            os.environ.clear()
            os.environ.update(self._environ)
            time.tzset()
        os.umask(self._umask)
        try:
            os.fchdir(self._folder)
            stdin, stdout, stderr = self._streams
            if sys.stdout is not stdout or sys.stderr is not stderr or sys.stdin is not stdin:
                self._restore_streams()
            stdout.flush()
            stderr.flush()
            _flush_c_streams(None)
            os.dup2(self._output, 1)
            os.dup2(self._output, 2)
        except (AttributeError, OSError, ValueError):  # the run has closed or detached one of them
            return False
        return clock() < self._inspect_at or self.is_sound()

    def _restore_handlers(self) -> None:
        for number, handler in zip(_SIGNALS, self._handlers, strict=True):
            if handler is not None and _signal.getsignal(number) != handler:
                _signal.signal(number, handler)

    def _restore_streams(self) -> None:
        for replacement in (sys.stdout, sys.stderr):
            if not getattr(replacement, "closed", True):
                replacement.flush()
        sys.stdin, sys.stdout, sys.stderr = self._streams

    def is_sound(self) -> bool:
        """False if the process has changed its limits, or has grown far. This costs too much to ask after each run."""
        self._inspect_at = clock() + _INSPECT_EVERY
        if len(sys.modules) != self._modules:  # a late import would cost the next worker the same memory
            self._memory, self._modules = _peak_memory(), len(sys.modules)
        return _limits() == self._limits and _peak_memory() - self._memory <= max(MOST_GROWTH, self._memory)
