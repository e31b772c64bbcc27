"""Problems that a tick met and that no task row shows, kept where `status` finds them."""

from tick.store.database import Tx, plain_writing
from tick.store.idle_check import upsert


@plain_writing
def put(tx: Tx, kind: str, subject: str, message: str | None) -> None:
    """Notes a problem or, without a message, that it is over."""
    name = f"trouble:{kind}:{subject}"[:191]
    if message is None:
        tx.sql("DELETE FROM tick_meta WHERE name = ?", name)
    else:
        upsert(tx, "tick_meta", {"name": name}, {"value": message})
