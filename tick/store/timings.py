"""Keeps an app's measured times from one tick to the next."""

from tick.store.database import Tx, plain_reading, plain_writing
from tick.store.idle_check import upsert


@plain_reading
def read(tx: Tx, app: str) -> str | None:
    return next((text for (text,) in tx.sql("SELECT timings FROM tick_timing WHERE app = ?", app)), None)


@plain_writing
def write(tx: Tx, app: str, text: str) -> None:
    upsert(tx, "tick_timing", {"app": app}, {"timings": text})
