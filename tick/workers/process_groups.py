"""Process groups. Each worker leads one, and whatever its runs start belongs to it."""

import ctypes
import fcntl
import os
import select
import signal
import struct
import sys
import time
from contextlib import suppress

SWEEP_GRACE = 1.0

lifeline: int | None = None
"""In a worker: a descriptor that commands must inherit, so that the kernel can end them (see `tie_to`)."""


def send(group: int, number: int) -> bool:
    """Signals a group. False if no one is left in it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def descendant_groups(pid: int) -> set[int]:
    """The groups that descendants have made in the same session, as `timeout` and `make` do. Found only on Linux."""
    groups = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                for child in map(int, children.read().split()):
                    with suppress(OSError):
                        if os.getsid(child) == os.getsid(0):
                            groups |= {os.getpgid(child), *descendant_groups(child)}
    return groups - {os.getpgrp()}


def tie_to(reader: int) -> None:
    """Has Linux kill this group when the pipe closes. That covers a guardian killed along with its tick."""
    global lifeline
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(reader, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    closed = select.poll()
    closed.register(reader, select.POLLIN)
    if closed.poll(0):  # too early for the signal, yet perhaps after the first batch was sent
        os._exit(1)
    lifeline = reader


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants, since a container's first process may not reap."""
    if sys.platform == "linux":
        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)


def sweep() -> None:
    """In a worker: ends what a command left behind. The worker steps out of its own group meanwhile."""
    if lifeline is None:
        return
    me = os.getpid()
    os.setpgid(0, os.getsid(0))
    try:
        give_up = time.monotonic() + SWEEP_GRACE
        if send(me, signal.SIGTERM):
            while send(me, 0) and time.monotonic() < give_up:
                time.sleep(0.002)
            send(me, signal.SIGKILL)
    finally:
        os.setpgid(0, 0)


class KillTimer:
    """Has Linux kill this process at a set time, even while it is frozen. Elsewhere it does nothing."""

    def __init__(self) -> None:
        self._library, self._id = ctypes.CDLL("librt.so.1") if sys.platform == "linux" else None, ctypes.c_void_p()
        if self._library:
            event = struct.pack("Pii", 0, signal.SIGKILL, 0).ljust(64, b"\0")  # a sigevent that asks for a signal
            self._library.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._id))

    def set(self, seconds: float | None) -> None:
        """Counts from now. None switches it off."""
        if self._library:
            nanoseconds = 0 if seconds is None else max(int(seconds * 1e9), 1)
            self._library.timer_settime(self._id, 0, struct.pack("4l", 0, 0, *divmod(nanoseconds, 10**9)), None)
