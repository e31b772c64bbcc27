"""Problems that a tick met and that no task row shows, kept where `status` finds them."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from tick.config.settings import Settings
from tick.model import NAME_LIMIT
from tick.store.database import Tx, plain_reading, plain_writing
from tick.store.idle_check import read_meta, upsert

_PREFIX = "trouble:"
_MESSAGE_LIMIT = 2000


class Note(NamedTuple):
    kind: str
    subject: str
    message: str
    origin: str
    noted_at: datetime


def origin(settings: Settings) -> str:
    """Names the ticks of one app on one host, whether or not that app imports."""
    return f"{settings.host}/{(settings.app or '').partition(':')[0]}"


@plain_writing
def put(tx: Tx, kind: str, subject: str, message: str | None) -> None:
    """Notes a problem or, without a message, that it is over. A note lapses unless later ticks put it again."""
    name = f"{_PREFIX}{kind}:{subject}"[:NAME_LIMIT]
    if message is None:
        tx.sql("DELETE FROM tick_meta WHERE name = ?", name)
    else:
        value = json.dumps([message[:_MESSAGE_LIMIT], origin(tx.db.settings), tx.now().isoformat()])
        upsert(tx, "tick_meta", {"name": name}, {"value": value})


@plain_reading
def noted(tx: Tx) -> list[Note]:
    return among(read_meta(tx))


def among(meta: Mapping[str, str]) -> list[Note]:
    """The notes among these rows of tick_meta, lapsed ones included."""
    notes = []
    for name, value in meta.items():
        if name.startswith(_PREFIX):
            kind, _, subject = name.removeprefix(_PREFIX).partition(":")
            message, source, time = json.loads(value)
            notes.append(Note(kind, subject, message, source, datetime.fromisoformat(time)))
    return notes
