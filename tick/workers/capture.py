"""Keeps the head and tail of text of any size, in a form that every database can store."""

from collections.abc import Iterable

_NOTICE_ROOM = 64
_PIECE = 1 << 20


class Capture:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:][-self._limit :]
        del self._tail[: -(self._limit - self._limit // 2)]

    def text(self) -> str | None:
        if not self.size:
            return None
        if self.size <= self._limit:
            whole = _decode(self._head + self._tail)
            if len(whole.encode()) <= self._limit:
                return whole
        # Decoding may have grown it: a stray byte becomes a character of three.
        half = (self._limit - _NOTICE_ROOM) // 2
        head = _decode(self._head).encode()[:half].decode(errors="ignore")
        tail = _decode(self._tail or self._head).encode()[-half:].decode(errors="ignore")
        return f"{head}\n[… cut: {self.size:,} bytes in all …]\n{tail}"


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")


def clip(text: str, limit: int) -> str:
    return clip_joined([text], limit)


def clip_joined(texts: Iterable[str], limit: int) -> str:
    """Goes through the texts in pieces, so that a huge one is not copied whole."""
    capture = Capture(limit)
    for text in texts:
        for start in range(0, len(text), _PIECE):
            capture.add(text[start : start + _PIECE].encode(errors="backslashreplace"))
    return capture.text() or ""
