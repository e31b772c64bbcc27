"""The tables. `schema.py` creates and upgrades them, and generates `schema.sql` from them."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from tick.model import NAME_LIMIT
from tick.store import dialects
from tick.store.lanes import LANE_SQL
from tick.store.times import to_text

Part = TypeVar("Part", bound=sa.schema.SchemaItem)


class Time(sa.types.UserDefinedType[datetime]):
    """An instant: aware and in UTC in Python, whatever the database and its session's zone."""

    cache_ok = is_time = True

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any] | None:
        return None if dialects.named(dialect.name).binds_times else to_text

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return dialects.named(dialect.name).read_time


class LongText(sa.types.UserDefinedType[str]):
    """Text that may pass the 65,535 bytes of MySQL's TEXT."""

    cache_ok = True


class Name(sa.types.UserDefinedType[str]):
    """Short text that is compared byte by byte, which is also the quickest way to index it."""

    cache_ok = True


def _declare_type(kind: type, name: str) -> None:
    @compiles(kind)
    def ddl(_: Any, compiler: Any, **options: Any) -> str:
        return dialects.named(compiler.dialect.name).column_types[name].format(NAME_LIMIT)


_declare_type(Time, "time")
_declare_type(LongText, "long_text")
_declare_type(Name, "name")

metadata = sa.MetaData()


def _since(version: int, part: Part) -> Part:
    """Marks a table, column or index that a later version of the schema added. Such a column must allow null."""
    part.info["version"] = version
    return part


def version_of(part: sa.schema.SchemaItem) -> int:
    return int(part.info.get("version", 1))


def _only_where(condition: str, *dialect_names: str) -> dict[str, str]:
    """Makes an index partial on these databases."""
    return {f"where_{name}": condition for name in dialect_names}


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _number(name: str, kind: Any = sa.Integer) -> sa.Column[int]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text("0"))


_TIMES = "next_run_at, slot_at, held_since, claimed_at, last_run_at, last_success_at"
_HELD = _only_where("hold IS NOT NULL", "postgresql", "sqlite")

task = sa.Table(
    "tick_task",
    metadata,
    _id(),
    sa.Column("name", Name, nullable=False),
    sa.Column("action", Name, nullable=False),
    sa.Column("params", LongText),
    sa.Column("cron", sa.String(255)),
    sa.Column("every_seconds", sa.BigInteger),
    sa.Column("after_tasks", sa.Text),
    sa.Column("timezone", sa.String(64)),
    sa.Column("mode", sa.String(16), nullable=False, server_default="auto"),
    _number("priority", sa.SmallInteger),
    sa.Column("hosts", sa.Text),
    sa.Column("run_as", Name),
    sa.Column("limit_group", Name),
    sa.Column("options", sa.Text),
    sa.Column("plugin", Name),
    sa.Column("category", Name),
    sa.Column("description", sa.Text),
    # Who declares it, and what they declare: where the row differs from that, an operator has edited it.
    sa.Column("owner", Name),
    sa.Column("declared", LongText),
    sa.Column("parent", Name),
    # When it runs.
    sa.Column("hold", sa.String(16)),
    sa.Column("problem", sa.Text),
    sa.Column("next_run_at", Time),
    sa.Column("slot_at", Time),
    sa.Column("held_since", Time),
    _number("attempts"),
    _number("retried"),
    sa.Column("losses", sa.SmallInteger),
    # What happened to it during its claim.
    _number("woken", sa.SmallInteger),
    _number("moved", sa.SmallInteger),
    _number("cancelled", sa.SmallInteger),
    # How it has been doing.
    _number("run_count", sa.BigInteger),
    _number("fail_count", sa.BigInteger),
    _number("streak"),
    sa.Column("last_status", sa.String(16)),
    sa.Column("last_run_at", Time),
    sa.Column("last_success_at", Time),
    sa.Column("last_error", sa.Text),
    _since(2, sa.Column("slot_local", sa.String(32))),
    _since(2, sa.Column("last_slot_at", Time)),
    _since(2, sa.Column("recent", sa.BigInteger)),
    _since(2, sa.Column("checkpoints", LongText)),
    _since(2, sa.Column("completed", sa.SmallInteger)),
    _since(2, sa.Column("retry_of", sa.BigInteger)),
    _since(2, sa.Column("operator", Name)),
    # The claim. None of this is indexed, which keeps claims cheap.
    _number("version", sa.BigInteger),
    sa.Column("token", sa.String(32)),
    sa.Column("claim", sa.BigInteger),
    sa.Column("claimed_at", Time),
    sa.Column("by_hand", sa.String(16)),
    # Computed by the database, so that it is right for rows that other programs write.
    sa.Column("lane", sa.Integer, sa.Computed(LANE_SQL, persisted=True)),
    sa.UniqueConstraint("name", name="tick_task_name"),
    sa.CheckConstraint("mode IN ('auto', 'paused', 'disabled')", name="tick_mode_is_auto_paused_or_disabled"),
    # SQLite compares times as text, so any other spelling would be due on the wrong day.
    sa.CheckConstraint(
        "substr(next_run_at, 1, 19) IS datetime(substr(next_run_at, 1, 19), '+0 days')"
        " AND substr(next_run_at, 20) NOT GLOB '*[^.0-9]*'",
        name="next_run_at_is_utc_like_2027_01_31_space_09_00_00",
    ).ddl_if(dialect="sqlite"),
    sa.CheckConstraint(
        f"LEAST({_TIMES}) >= '1970-01-01Z' AND GREATEST({_TIMES}) < '9001-01-01Z'", name="tick_years_are_1970_to_9000"
    ).ddl_if(dialect="postgresql"),
    sa.CheckConstraint("priority BETWEEN -100 AND 100", name="tick_priority_is_within_100_of_zero"),
    sa.CheckConstraint("typeof(name) = 'text' AND typeof(action) = 'text'", name="name_and_action_are_text").ddl_if(
        dialect="sqlite"
    ),
    sa.Index("tick_task_due", "lane", "next_run_at", "id"),
    _since(2, sa.Index("tick_task_held", "hold", "action", "held_since", info=_HELD)),
)

run = sa.Table(
    "tick_run",
    metadata,
    _id(),
    sa.Column("task", Name, nullable=False),
    sa.Column("task_id", sa.BigInteger),
    sa.Column("claim", sa.BigInteger),
    sa.Column("token", sa.String(32)),
    sa.Column("action", Name, nullable=False),
    sa.Column("params", LongText),
    sa.Column("options", sa.Text),
    sa.Column("status", Name, nullable=False),
    sa.Column("started_by", sa.String(16), key="trigger", nullable=False),
    sa.Column("host", Name, nullable=False),
    _number("attempt"),
    sa.Column("scheduled_for", Time, nullable=False),
    sa.Column("started_at", Time, nullable=False),
    sa.Column("duration", sa.Double),
    _number("merged", sa.BigInteger),
    _number("passed", sa.BigInteger),
    sa.Column("retry_at", Time),
    sa.Column("output", LongText),
    sa.Column("error", LongText),
    sa.Column("result", LongText),
    _since(2, sa.Column("retry_of", sa.BigInteger)),
    _since(2, sa.Column("operator", Name)),
    _since(2, sa.Column("progress", sa.Text)),
    # Without transactions, only a key can keep a claim to one outcome.
    sa.UniqueConstraint("claim", "task_id", name="tick_run_claim").ddl_if(dialect="mysql"),
    sa.Index("tick_run_task", "task", "started_at"),
    sa.Index("tick_run_host", "host", "started_at"),
    sa.Index("tick_run_time", "started_at"),
    # Most runs are ok, and PostgreSQL knows to look for those by time instead.
    sa.Index("tick_run_status", "status", "started_at", info=_only_where("status <> 'ok'", "postgresql")),
)

lease = sa.Table(
    "tick_lease",
    metadata,
    sa.Column("token", sa.String(32), primary_key=True),
    sa.Column("host", Name, nullable=False),
    sa.Column("started_by", sa.String(16), key="trigger", nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("expires_at", Time, nullable=False),
    sa.Column("mark", sa.BigInteger),
    sa.Column("take_at", Time),
    _number("dead", sa.SmallInteger),
    _since(2, sa.Column("workload", LongText)),  # JSON: what its tick is running, for the other ticks of its host
    _since(2, sa.Column("shared", sa.SmallInteger)),  # set once another lease of the same tick was found to hold claims
)

lock = sa.Table(
    "tick_lock",
    metadata,
    sa.Column("name", Name, primary_key=True),
    sa.Column("token", sa.String(32), nullable=False),
)

host = sa.Table(
    "tick_host",
    metadata,
    sa.Column("host", sa.String(100), primary_key=True),
    sa.Column("app", sa.String(100), primary_key=True),
    sa.Column("started_by", sa.String(16), key="trigger", primary_key=True),
    sa.Column("last_tick_at", Time, nullable=False),
    sa.Column("gap", sa.Double),
    sa.Column("behind_since", Time),
    sa.Column("unknown_actions", LongText, key="unknown"),
)

version_seen = sa.Table(
    "tick_fingerprint",
    metadata,
    sa.Column("app", sa.String(100), primary_key=True),
    sa.Column("fingerprint", sa.String(32), primary_key=True),
    sa.Column("first_seen_at", Time, nullable=False),
    sa.Column("last_seen_at", Time, nullable=False),
)

alert = sa.Table(
    "tick_alert",
    metadata,
    sa.Column("channel", sa.String(32), primary_key=True),
    sa.Column("problem", sa.String(32), primary_key=True),
    sa.Column("kind", sa.String(32), nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("sent_at", Time, nullable=False),
    _number("sent_count"),
)

meta = sa.Table(
    "tick_meta",
    metadata,
    sa.Column("name", Name, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

# How long each of an app's functions takes, as one JSON object.
timing = sa.Table(
    "tick_timing",
    metadata,
    sa.Column("app", sa.String(100), primary_key=True),
    sa.Column("timings", LongText, nullable=False),
)

# When the next run of an action or a group may start, in microseconds since 1970.
rate = sa.Table(
    "tick_rate",
    metadata,
    sa.Column("name", Name, primary_key=True),
    _number("next_start", sa.BigInteger),
)

# Names that may be used only once until they expire: of `unique_for` tasks, and of requests to the backoffice.
key = sa.Table(
    "tick_key",
    metadata,
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("name", Name, primary_key=True),
    sa.Column("value", sa.Text),
    sa.Column("expires_at", Time, nullable=False),
    sa.Index("tick_key_expiry", "expires_at"),
)

for _table in (timing, rate, key):
    _since(2, _table)
