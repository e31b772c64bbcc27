"""Messages over a pair of pipes between processes of one tick. They never hold more than plain values."""

import marshal
import os
import select
import struct
import threading
from typing import Any

READ_SIZE = 1 << 16
_read_length = struct.Struct(">I").unpack_from


class Channel:
    """Reads and writes block unless `never_wait` was called."""

    def __init__(self, reader: int, writer: int) -> None:
        self.reader = reader
        self.writer = writer
        self.unsent = bytearray()
        self.ended = False
        self._received = bytearray()
        self._sending = threading.RLock()

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        (a, b), (c, d) = os.pipe(), os.pipe()
        return cls(a, d), cls(c, b)

    def never_wait(self) -> None:
        os.set_blocking(self.reader, False)
        os.set_blocking(self.writer, False)

    def send(self, message: Any) -> None:
        """Any thread may call this."""
        body = marshal.dumps(message)
        with self._sending:
            self.unsent += len(body).to_bytes(4) + body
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
        try:
            data = os.read(self.reader, READ_SIZE)
        except BlockingIOError:
            return []
        self.ended = not data
        self._received += data
        if len(self._received) < 4 or len(self._received) < 4 + _read_length(self._received)[0]:
            return []
        messages, data, start = [], bytes(self._received), 0
        size, loads = len(data), marshal.loads
        while start + 4 <= size and (end := start + 4 + _read_length(data, start)[0]) <= size:
            messages.append(loads(data[start + 4 : end]))
            start = end
        del self._received[:start]
        return messages

    def receive_one(self) -> Any:
        """Waits for the next message, and reads nothing beyond it."""
        with open(self.reader, "rb", buffering=0, closefd=False) as stream:
            size, body = int.from_bytes(stream.read(4)), b""
            while len(body) < size and (data := stream.read(size - len(body))):
                body += data
        return marshal.loads(body)

    def is_readable(self, timeout: float = 0) -> bool:
        poll = select.poll()
        poll.register(self.reader, select.POLLIN)
        return not self.ended and bool(poll.poll(timeout * 1000))

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
