"""What each alert channel has been told. Every tick with alerts asks, so it is plain SQL."""

from collections.abc import Iterable
from datetime import datetime
from hashlib import blake2b
from typing import NamedTuple

from tick.store.database import Tx, plain_reading, plain_writing
from tick.store.idle_check import upsert


class Alert(NamedTuple):
    channel: str
    problem: str
    kind: str
    message: str
    sent_at: datetime
    sent_count: int


def key_of(text: str) -> str:
    """Stands for a channel's URL, which is a secret, or for a problem's subject, which may be long."""
    return blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


@plain_reading
def read(tx: Tx, channel: str) -> dict[str, Alert]:
    """By problem."""
    rows = map(Alert._make, tx.sql(f"SELECT {', '.join(Alert._fields)} FROM tick_alert WHERE channel = ?", channel))
    return {row.problem: row._replace(sent_at=tx.time(row.sent_at)) for row in rows}


@plain_writing
def write(tx: Tx, keep: Iterable[Alert], forget: Iterable[Alert]) -> None:
    for row in keep:
        values = row._asdict()
        upsert(tx, "tick_alert", {key: values.pop(key) for key in ("channel", "problem")}, values)
    for row in forget:
        tx.sql("DELETE FROM tick_alert WHERE channel = ? AND problem = ?", row.channel, row.problem)
