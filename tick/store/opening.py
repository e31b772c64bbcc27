"""Makes a database ready for use: checks its tables, and learns what the server can do."""

import os
from collections.abc import Mapping
from pathlib import Path

from tick.errors import BadSettings, Busy, Invalid, Unavailable
from tick.store import idle_check
from tick.store.database import Database, Tx, plain_reading
from tick.store.dialects.base import Doubt

VERSION = 2
"""Of the schema: the number of steps in `schema.MIGRATIONS`."""

TABLES = {
    **dict.fromkeys(("tick_task", "tick_run", "tick_lease", "tick_lock", "tick_host"), 1),
    **dict.fromkeys(("tick_fingerprint", "tick_alert", "tick_meta"), 1),
    **dict.fromkeys(("tick_timing", "tick_rate", "tick_key"), 2),
}
"""Each table, with the version that added it. An idle tick cannot ask `tables.py`, which imports SQLAlchemy."""


def open_database(db: Database, *, create: bool, engine: str | None = None, has_app: bool = True) -> None:
    """A missing SQLite file is made only with `create`, or for an app that names it: it may well be a typo."""
    engine, settings = db.dialect.engine_named(engine), db.settings
    if db.file and not db.file.exists():
        if not create and (settings.default_database or not (has_app or settings.app)):
            raise BadSettings(_nothing_found(db))
        _create_file(db.file, folders=settings.default_database)
    found = inspect(db)
    if int(found["version"]) < VERSION or not found.keys() >= {"timezone", "installation"}:
        _migrate(db, int(found["version"]), engine)
        found = inspect(db)
    if engine and db.can.engine != engine:
        raise Invalid(f"the tables exist already ({db.can.server}), so they cannot be made {engine}", "engine")
    db.can.timezone = settings.timezone or found["timezone"]
    db.can.installation = found["installation"]


def _nothing_found(db: Database) -> str:
    settings = db.settings
    if not settings.default_database:
        return f"no database: {db.file} does not exist. Check that path, or start afresh with `tick add` or `tick init`"
    where = f"{settings.file} sets none" if settings.file else f"no settings file at {', '.join(settings.looked)}"
    return (
        f"no database: {where}, TICK_DATABASE_URL is not set, and {db.file} does not exist."
        " Pass --config FILE, or start afresh with `tick add` or `tick init`"
    )


def _create_file(path: Path, *, folders: bool) -> None:
    """Creates a SQLite file for its owner alone: whoever can write to it can run commands."""
    try:
        if folders:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise Unavailable(f"cannot create the database {path}: {error.strerror}") from None


def _migrate(db: Database, version: int, engine: str | None) -> None:
    from tick.store import schema

    try:
        schema.migrate(db, engine)
    except Unavailable as error:
        if version >= VERSION:
            raise
        job = f"upgrade its tables from version {version} to {VERSION}" if version else "create its tables"
        if isinstance(error, Busy):
            raise Busy(f"{error}. tick could not {job} while they are in use; the next tick tries again") from error
        script = f"tick schema --dialect {db.dialect.name}" + (f" --from {version}" if version else "")
        script += f" --engine {db.can.engine}" if db.can.engine and not db.can.transactions else ""
        raise Unavailable(
            f"{error}. tick could not {job}: run `tick init` with an account that may,"
            f" or have someone run the output of `{script}`"
        ) from error
    finally:
        db.close()  # The migration's connection may have been given longer waits.


@plain_reading
def inspect(tx: Tx) -> dict[str, str]:
    """Fills in what the database can do, and returns what tick_meta holds. Version 0 means that tables are missing."""
    keys = tx.dialect.inspect(tx, TABLES)
    found = idle_check.read_meta(tx) if "tick_meta" in keys else {}
    if _flaw(tx, keys, found):  # Another tick may have finished a migration between the two reads.
        keys = tx.dialect.inspect(tx, TABLES)
    if flaw := _flaw(tx, keys, found):
        raise Unavailable(f"database {tx.db.settings.safe_url} {flaw}")
    return {"version": "0"} | found


def _flaw(tx: Tx, keys: Mapping[str, int], found: Mapping[str, str]) -> str | None:
    """Why these tables must not be used. Half-way through a restore, a tick would spoil it and repeat runs."""
    wait = "If a restore is going on, let it end. Otherwise"
    expected = {"tick_task": 2, "tick_run": 1 + tx.dialect.has_claim_key}
    version = found.get("version", "").strip()
    if version.isdecimal() and int(version) > VERSION:
        return f"has schema version {version}, and this tick knows only version {VERSION}; upgrade tick on this host"
    if keyless := sorted(table for table, count in keys.items() if count < expected.get(table, 1)):
        return f"has tables without their keys ({', '.join(keyless)}). {wait} add the keys that `tick schema` shows"
    if version.isdecimal():
        if missing := [table for table, since in TABLES.items() if since <= int(version) and table not in keys]:
            mend = "grant this account access or, to make them afresh, set the value of `version` in tick_meta to 0"
            return f"lacks some of tick's tables ({', '.join(missing)}). {wait} {mend}"
    elif not tx.db.can.copy:
        return "hides the version in tick_meta by row-level security; add policies that let this role reach every row"
    elif "tick_meta" not in keys and keys:
        return f"has some of tick's tables, but no tick_meta. {wait} run the output of `tick schema`"
    elif found or len(keys) > 1:  # Creating the tables begins with tick_meta, and its version 0.
        return f"has tick's tables, but no version in tick_meta. {wait} give tick_meta the row ('version', '0')"
    return None


@plain_reading
def doubts(tx: Tx) -> list[Doubt]:
    return list(tx.dialect.doubts(tx, TABLES))
