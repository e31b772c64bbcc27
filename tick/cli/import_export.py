"""Commands that bring tasks in from cron, Fastway or another database, and take them out."""

import io
import os
import shlex
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO

import click

from tick.admin.commands import Admin
from tick.app import Tick
from tick.cli import exits, loading
from tick.cli.common import (
    get_admin,
    get_app,
    given_settings,
    json_option,
    print_json,
    print_table,
    settings_options,
)
from tick.cli.doctor.probe import missing_file
from tick.cli.private import private_file
from tick.cli.text import one_line, printable
from tick.config import options
from tick.config.accounts import own_account
from tick.config.crontab_line import launch
from tick.config.urls import mask_url
from tick.errors import Invalid
from tick.importers import cronfile, crontab, fastway, transfer
from tick.maintenance import findings
from tick.schedule.times import local_zone, parse_zone

_CRONTAB_LIMIT = 4 * 1024 * 1024
_SPOOLS = ("/var/spool/cron", "/var/at/tabs", "/private/var/at/tabs")

_source = click.argument("file", type=click.File("rb"))
_dry_run = click.option("--dry-run", is_flag=True, help="Say what would be imported, and change nothing.")


@click.group("import")
@settings_options
def import_() -> None:
    """Bring in tasks from a crontab, a Fastway database or `tick export`."""


def _text(file: BinaryIO, limit: int = -1) -> str:
    # Bytes that are not UTF-8 reach the shell as they would have from cron.
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape").read(limit)


def _destination(app: Tick, dry_run: bool) -> Admin | None:
    """None if there is no database yet, and this is no occasion to make one."""
    if dry_run and missing_file(app.settings):
        return None
    app.open(create=True)
    loading.imports_done()
    return app.admin


def _summary(app: Tick, dry_run: bool, what: str, present: int) -> str:
    rest = f"; {present:,} already there" * bool(present)
    return f"{'Would import' if dry_run else 'Imported'} {what} into {app.settings.safe_url}{rest}."


@import_.command("crontab")
@_source
@click.option("--system", is_flag=True, help="The file has a user column, like /etc/crontab and those in cron.d.")
@click.option("--user", metavar="NAME", help="Whose crontab it is; by default yours.")
@click.option("--hosts", metavar="HOST,…", help="Run on one of these hosts, or '*' for each; by default this one.")
@click.option("--any-host", is_flag=True, help="Run each line once, on whichever host.")
@click.option("--tz", metavar="ZONE", help="The zone of its times; by default this host's.")
@click.option("--category", metavar="NAME", help="The category of the tasks; by default a new one.")
@_dry_run
@json_option
@settings_options
def import_crontab(file: BinaryIO, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Import FILE, or standard input for -. The tasks arrive paused, and the file is never changed."""
    text = _text(file, _CRONTAB_LIMIT + 1)
    if len(text) > _CRONTAB_LIMIT:
        raise Invalid("the file is over the limit of 4 MB; is it a crontab?")
    app, path = get_app(), Path(os.path.abspath(str(file.name)))
    origin = _origin(path, app.settings.host, **flags)
    plan = crontab.read(text, origin)
    if path.parent.name == "cron.d" and "." in path.name:
        plan.notes.append("Debian's cron ignores a file in cron.d with a dot in its name, so these may never have run")
    if plan.tasks and (admin := _destination(app, dry_run)):
        plan = crontab.store(admin, plan, dry_run=dry_run)
    found = launch(app.settings, app.source)
    remaining = cronfile.without(text, plan.tasks)
    if origin.user in (None, me := own_account().name):
        remaining = cronfile.with_line(remaining, found.line(None if origin.user else me))
    else:  # that line has this user's paths and settings
        plan.notes.append(f"the line that starts tick belongs in the crontab of {me}; `tick install --write` adds it")
    report = {
        "tasks": [
            {"line": number, "new": number not in plan.present, "command": values["params"]["command"]}
            | {key: values[key] for key in ("name", "cron", "timezone", "user", "hosts")}
            for number, values in plan.tasks.items()
        ],
        "left": [{"line": number, "reason": reason} for number, reason in plan.left.items()],
        "notes": plan.notes + ([found.advice] if found.advice else []),
        "crontab": remaining,
        "resume": next((_resume_command(values["category"]) for values in plan.tasks.values()), None),
    }
    if as_json:
        print_json(report)
        return
    added = findings.count(len(plan.tasks) - len(plan.present), "paused task")
    print(_summary(app, dry_run, added, len(plan.present)))
    _print_report(report, dry_run)


def _origin(path: Path, this_host: str, **flags: Any) -> crontab.Origin:
    if flags["system"] and flags["user"]:
        raise Invalid("--user is for a user's crontab; with --system, each line names its own")
    if flags["hosts"] and flags["any_host"]:
        raise Invalid("give either --hosts or --any-host")
    # Root must not inherit someone's lines by reading them out of the spool.
    owner = path.name if any(map(path.is_relative_to, _SPOOLS)) else own_account().name
    return crontab.Origin(
        user=None if flags["system"] else options.parse_option("user", flags["user"]) or owner,
        hosts=() if flags["any_host"] else options.parse_option("hosts", flags["hosts"]) or (this_host,),
        timezone=parse_zone(flags["tz"]) if flags["tz"] else local_zone(),
        category=options.parse_option("category", flags["category"]),
    )


def _resume_command(category: str) -> str:
    words = ["tick", "resume", "--category", category]
    for name, value in given_settings().items():
        words += [f"--{name.replace('_', '-')}", mask_url(value) if name == "database_url" else value]
    return shlex.join(words)


def _print_report(report: dict[str, Any], dry_run: bool) -> None:
    if report["tasks"]:
        cells = (
            [*(t[key] for key in ("line", "name", "cron", "timezone", "user")), ",".join(t["hosts"]) or "any"]
            for t in report["tasks"]
        )
        print_table(("LINE", "TASK", "SCHEDULE", "ZONE", "USER", "HOST"), cells, empty="")
    for left in report["left"]:
        print(one_line(f"Not taken: line {left['line']}: {left['reason']}"))
    for note in report["notes"]:
        print(one_line(f"Note: {note}"))
    if report["resume"]:
        print("\nAfter a real import, this" if dry_run else "\nThis", "is the crontab that should remain:\n")
        print(printable(report["crontab"]))
        print(f"Once cron has that in place of the old one, start the tasks:\n\n{report['resume']}")


@import_.command("fastway")
@click.argument("url")
@click.option("--tz", metavar="ZONE", required=True, help="The zone of the Fastway server, for its cron expressions.")
@_dry_run
@settings_options
def import_fastway(url: str, tz: str, dry_run: bool) -> None:
    """Import tasks, counts and history from the Fastway or fpc-cron database at URL, which is only read."""
    app, zone = get_app(), parse_zone(tz)
    found = taken = fastway.read(url, zone, app.settings.output_limit)
    if admin := _destination(app, dry_run):
        taken = fastway.store(admin, found, dry_run=dry_run)
    what = f"{findings.count(len(taken.items), 'task')} and {findings.count(len(taken.history), 'run')}"
    print(_summary(app, dry_run, what, len(found.items) - len(taken.items)))
    for values in (item.values for item in taken.items):
        waiting = "ready" if values["name"] in app.actions else "runs once the app registers this name"
        print(one_line(f"{values['name']}: {values.get('mode', waiting)}"))
    if admin and admin.timezone != zone and any("cron" in item.values for item in taken.items):
        print(f"Note: the default zone here is {admin.timezone}, so declare the cron tasks with tz={zone!r}.")


@import_.command("tasks")
@_source
@click.option("--replace", is_flag=True, help="Overwrite tasks of the same names.")
@_dry_run
@settings_options
def import_tasks(file: BinaryIO, replace: bool, dry_run: bool) -> None:
    """Import what `tick export` wrote, from FILE or standard input for -."""
    app = get_app()
    found = transfer.read(_text(file), for_sqlite=app.settings.database_url.startswith("sqlite"))
    written, present = len(found.rows), 0
    if admin := _destination(app, dry_run):
        written, present = transfer.store(admin, found, replace=replace, dry_run=dry_run)
    print(_summary(app, dry_run, findings.count(written, "task"), present))


@click.command()
@click.argument("file", default="-")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@settings_options
def export(file: str) -> None:
    """Write every task as JSON, secrets included, to FILE or standard output. `tick import tasks` reads it."""
    admin = get_admin()
    if file == "-":
        status = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_size:
            os.fchmod(sys.stdout.fileno(), 0o600)  # `tick export > FILE` is as private as `tick export FILE`
        _, running = transfer.write(admin, sys.stdout)
    else:
        if admin.context.db.file and Path(file).resolve() == admin.context.db.file.resolve():
            raise Invalid(f"{file} is the database itself; name another file")
        with private_file(Path(file)) as stream:
            count, running = transfer.write(admin, stream)
        print(f"Exported {findings.count(count, 'task')} to {file}.")
    if running:
        exits.complain(
            f"warning: {one_line(', '.join(running[:5]))} was running, and would run that slot again where it is"
            " imported; `tick pause --all --wait` before the export prevents that"
        )
