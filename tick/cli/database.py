"""Commands for the tables and the declarations in them."""

import logging
from dataclasses import asdict

import click

from tick.cli import exits
from tick.cli.common import get_admin, get_app, json_option, print_json, settings_options
from tick.cli.tick_now import show_log
from tick.store.dialects.mysql import ENGINES
from tick.store.schema import DIALECTS, ddl

_engine = click.option("--engine", metavar="|".join(ENGINES), help="The storage engine, for MySQL and MariaDB.")


@click.command()
@_engine
@settings_options
def init(engine: str | None) -> None:
    """Create or upgrade the tables now, rather than on first use."""
    db = get_app().open(create=True, engine=engine).db
    print(f"Ready: {db.settings.safe_url} ({db.can.server}; claims by {db.strategy}; zone {db.can.timezone})")


@click.command()
@json_option
@settings_options
def sync(as_json: bool) -> int:
    """Write the app's declared tasks now, whatever other hosts declare."""
    show_log(logging.WARNING)
    synced = get_admin(whole=True).sync()
    if as_json:
        print_json(asdict(synced))
    else:
        changes = {verb: names for verb, names in asdict(synced).items() if names and verb != "problems"}
        print("\n".join(f"{verb}: {', '.join(names)}" for verb, names in changes.items()) or "Nothing changed.")
    return exits.FAILED if synced.problems else exits.OK


@click.command()
@click.option("--dialect", default=DIALECTS[0], metavar="|".join(DIALECTS), help="[default: postgresql]")
@click.option("--from", "start", type=int, default=0, metavar="VERSION", help="Upgrade tables of this version.")
@_engine
def schema(dialect: str, start: int, engine: str | None) -> None:
    """Print the SQL that creates or upgrades the tables."""
    name = dialect.strip().lower()
    print(ddl("postgresql" if name == "postgres" else name, engine, start), end="")
