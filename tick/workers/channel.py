"""Messages over a pair of pipes between processes of one tick. They never hold more than plain values."""

import marshal
import os
from contextlib import suppress
from typing import Any

READ_SIZE = 1 << 16


def frame(message: Any) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(4) + body


class Channel:
    """Waits, or does not, as its descriptors do."""

    def __init__(self, reader: int, writer: int) -> None:
        self.reader = reader
        self.writer = writer
        self.unsent = bytearray()
        self.ended = False
        self._received = bytearray()

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        (a, b), (c, d) = os.pipe(), os.pipe()
        return cls(a, d), cls(c, b)

    def never_wait(self) -> None:
        os.set_blocking(self.reader, False)
        os.set_blocking(self.writer, False)

    def send(self, message: Any) -> None:
        self.unsent += frame(message)
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: os.write(self.writer, self.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.unsent.clear()  # the reading side reports the other's end

    def receive(self) -> list[Any]:
        """The messages that one read completes."""
        with suppress(BlockingIOError):
            data = os.read(self.reader, READ_SIZE)
            self.ended = not data
            self._received += data
        messages, buffer, start = [], self._received, 0
        while (end := start + 4 + int.from_bytes(buffer[start : start + 4])) <= len(buffer):
            messages.append(marshal.loads(buffer[start + 4 : end]))
            start = end
        del buffer[:start]
        return messages

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
