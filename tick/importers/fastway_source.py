"""Reads the two tables of a Fastway or fpc-cron database, which it never writes to or creates."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tick.config.scalars import parse_flag
from tick.config.urls import mask_url, normalise_url
from tick.errors import Invalid, NotFound
from tick.store import dialects, sessions

Rows = Sequence[Mapping[Any, Any]]

_TASKS = """SELECT id, task_name, plugin_name, description, category, schedule_type, interval_seconds, cron_expr,
    enabled, last_run, next_run, last_result, last_error, run_count, fail_count, user_modified
    FROM system_scheduler ORDER BY id"""
_LOG = """SELECT task_name, plugin_name, started_at, finished_at, duration_ms, result, error_message, output
    FROM scheduler_log ORDER BY started_at"""


def fetch(source: str) -> tuple[Rows, Rows]:
    """The rows of system_scheduler and of scheduler_log."""
    url = normalise_url(source, Path.cwd())
    if (file := dialects.of(url).file(url)) and not file.is_file():
        raise NotFound(f"there is no SQLite file {file}")
    with sessions.session(url) as session:
        for statement in session.dialect.begin_read_only:
            session.execute(statement)
        if not session.has_table("system_scheduler"):
            raise NotFound(f"{mask_url(url)} has no table system_scheduler, so it is not a Fastway database")
        tasks, log = ([row._mapping for row in session.execute(query).rows] for query in (_TASKS, _LOG))
        return tasks, log


def text(row: Mapping[str, Any], column: str) -> str:
    value = row[column]
    decoded = value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
    return decoded.replace("\0", "\ufffd")


def word(row: Mapping[str, Any], column: str) -> str:
    return text(row, column).strip().lower()


def flag(row: Mapping[str, Any], column: str) -> bool:
    value = str(ord(row[column])) if row[column] in (b"\0", b"\1") else word(row, column)  # MySQL's BIT
    try:
        return value == "-1" or parse_flag(value or False)  # -1 is Pascal's true
    except Invalid as error:
        raise Invalid(f"{column} {error}") from None


def number(row: Mapping[str, Any], column: str) -> int:
    try:
        if 0 <= (value := float(word(row, column) or 0)) < 2**53:
            return round(value)
    except ValueError:
        pass
    raise Invalid(f"{column} {row[column]!r:.40} is not a number of zero or more")


def time(row: Mapping[str, Any], column: str) -> datetime | None:
    value = text(row, column).strip()
    if not value or value.startswith(("0000-00-00", "1899-12-30")):  # "never", in MySQL and in Pascal
        return None
    try:
        found = datetime.fromisoformat(value)
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid(f"{column} {value!r:.40} is not a time like 2027-03-01 09:00:00") from None
