"""In the guardian: a worker's output, and what is shown of each run while it goes on."""

import os
from collections import deque

from tick.workers.capture import Capture
from tick.workers.channel import READ_SIZE
from tick.workers.messages import Message, Running

SHOW_AFTER = 0.25
"""A run is shown as running, and results are passed on in mid-batch, after this many seconds."""

UPDATE_EVERY = 1.0


class OutputPipe:
    """All that a worker and its children write. The worker writes a random boundary after each run."""

    def __init__(self, fd: int, boundary: bytes, limit: int) -> None:
        self.fd, self._boundary, self.limit = fd, boundary, limit
        self.ended = False
        self.capture = Capture(limit)  # since the last boundary
        self.streamed: bytearray | None = None  # set to collect every byte as well
        self._finished: deque[str | None] = deque()

    def read(self) -> int:
        """Returns the number of bytes that were waiting."""
        try:
            data = os.read(self.fd, 16 * READ_SIZE)  # all that a pipe can hold, so no boundary is cut in two
        except BlockingIOError:
            return 0
        self.ended = not data
        if not self.capture.size and data == self._boundary * (count := len(data) // len(self._boundary)):
            self._finished.extend([None] * count)  # the usual case of quick runs that print nothing
            return len(data)
        *finished, rest = pieces = data.split(self._boundary)
        if self.streamed is not None:
            self.streamed += b"".join(pieces)
        for piece in finished:
            if piece or self.capture.size:
                self.capture.add(piece)
                self._finished.append(self.take_unfinished())
            else:
                self._finished.append(None)
        if rest:
            self.capture.add(rest)
        return len(data)

    def take_finished(self) -> str | None:
        """The output of the next run that has ended, however it ended."""
        if not self._finished:
            self.read()  # a boundary is written before its result, so one read reaches it
        return self._finished.popleft() if self._finished else self.take_unfinished()

    def skip_silent(self, count: int) -> bool:
        """Passes over that many runs, if they have ended and none of those that have has printed anything."""
        if len(self._finished) < count or any(self._finished):
            return False
        self._finished = deque([None] * (len(self._finished) - count))
        return True

    def take_unfinished(self) -> str | None:
        text, self.capture = self.capture.text(), Capture(self.limit)
        return text


class LiveView:
    """What the tick has been told of one run that is going on."""

    __slots__ = ("_told", "_told_at", "progress")

    def __init__(self) -> None:
        self.progress: str | None = None
        self._told: tuple[int, str | None] | None = None
        self._told_at = 0.0

    @property
    def shown(self) -> bool:
        return self._told is not None

    def update(self, task_id: int, started: float, capture: Capture | None, now: float) -> Message | None:
        """The first view of the run, or a new one if it has changed and the last is old enough."""
        state = capture.size if capture else 0, self.progress
        if self._told is not None and (state == self._told or now - self._told_at < UPDATE_EVERY):
            return None
        self._told, self._told_at = state, now
        return tuple(Running(task_id, started, capture.text() if capture else None, self.progress))
