"""Makes a database ready for use: checks its schema, and learns what the server can do."""

import re

from tick.errors import BadSettings, Busy, Invalid, Unavailable
from tick.store import backends, idle_check
from tick.store.database import Database, Tx, store_function

VERSION = 1
"""Of the schema: the number of steps in `schema.MIGRATIONS`."""

ENGINES = ("InnoDB", "MyISAM", "Aria")


def open_database(db: Database, *, create: bool, engine: str | None = None) -> None:
    """Only with `create` may this bring the default SQLite file into being."""
    if engine and db.dialect != "mysql":
        raise Invalid(f"engine {engine} applies only to MySQL and MariaDB", "engine")
    if db.file and not db.file.exists():
        if db.settings.default_database and not create:
            raise BadSettings(_nothing_found(db))
        backends.create_file(db.file, folders=db.settings.default_database)
    found = inspect(db)
    if int(found.get("version", 0)) < VERSION or "timezone" not in found:
        _migrate(db, engine_name(engine))
        found = inspect(db)
    if int(found["version"]) > VERSION:
        raise Unavailable(
            f"database {db.settings.safe_url} has schema version {found['version']}, and this tick knows only"
            f" version {VERSION}; upgrade tick on this host"
        )
    if engine and not db.can.server.endswith(f", {engine_name(engine)}"):
        raise Invalid(f"the tables exist already ({db.can.server}), so they cannot be made {engine}", "engine")
    db.can.timezone = db.settings.timezone or found["timezone"]


def engine_name(engine: str | None) -> str:
    for name in ENGINES:
        if name.lower() == (engine or ENGINES[0]).strip().lower():
            return name
    raise Invalid(f"engine {engine!r} is not one of {', '.join(ENGINES)}", "engine")


def _nothing_found(db: Database) -> str:
    settings = db.settings
    where = f"{settings.file} sets none" if settings.file else f"no settings file at {', '.join(settings.looked)}"
    return (
        f"no database: {where}, TICK_DATABASE_URL is not set, and {db.file} does not exist."
        " Pass --config FILE, or start afresh with `tick add` or `tick init`"
    )


def _migrate(db: Database, engine: str) -> None:
    from tick.store import schema

    try:
        schema.migrate(db, engine)
    except Busy:
        raise
    except Unavailable as error:
        raise Unavailable(
            f"{error}. tick could not create its tables: run `tick init` with an account that may,"
            " or have someone run the output of `tick schema`"
        ) from error


@store_function(plain=True)
def inspect(tx: Tx) -> dict[str, str]:
    """Fills in what the database can do, and returns what tick_meta holds, if that exists."""
    can = tx.db.can
    if tx.dialect == "postgresql":
        exists, version = tx.sql("SELECT to_regclass('tick_meta') IS NOT NULL, current_setting('server_version')")[0]
        can.row_locks, can.server = True, f"PostgreSQL {version.split()[0]}"
    elif tx.dialect == "sqlite":
        exists, version = tx.sql("SELECT COUNT(*), sqlite_version() FROM sqlite_master WHERE name = 'tick_meta'")[0]
        can.server = f"SQLite {version}"
    else:
        exists = _inspect_mysql(tx)
    return idle_check.read_meta(tx) if exists else {}


def _inspect_mysql(tx: Tx) -> bool:
    """Other engines accept FOR UPDATE SKIP LOCKED and ignore it, so the version alone proves nothing."""
    rows = tx.sql(
        "SELECT table_name, engine, VERSION() FROM information_schema.tables WHERE table_schema = DATABASE()"
        " AND table_name IN ('tick_meta', 'tick_task', 'tick_run', 'tick_lock', 'tick_lease')"
    )
    if "tick_meta" not in (name for name, _, _ in rows):
        return False
    can, engines, mariadb = tx.db.can, {engine for _, engine, _ in rows}, "mariadb" in rows[0][2].lower()
    version = re.findall(r"\d+", rows[0][2])[:3]
    can.transactions = engines == {"InnoDB"}
    can.row_locks = can.transactions and tuple(map(int, version)) >= ((10, 6) if mariadb else (8, 0, 1))
    can.server = f"{'MariaDB' if mariadb else 'MySQL'} {'.'.join(version)}, {' and '.join(sorted(engines))}"
    return True
