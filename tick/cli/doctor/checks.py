"""What `tick doctor` looks at. Each finding that is not fine comes with its fix."""

import os
import shlex
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tick.admin.commands import Admin
from tick.app import Tick
from tick.cli import loading
from tick.cli.common import distance, given_settings
from tick.cli.doctor import probe
from tick.cli.install import user_crontab
from tick.config.accounts import own_account
from tick.config.crontab_line import Launch, launch
from tick.config.settings import SECRETS, Settings
from tick.errors import TickError
from tick.importers import cronfile
from tick.maintenance.health import REGULAR_TRIGGERS
from tick.model import TaskFilter
from tick.schedule import zone_data
from tick.store import opening
from tick.tasks import rows
from tick.tasks.placement import own_user

OK, WARNING, PROBLEM = "ok", "warning", "problem"
_SKEW = 2.0  # a tick that starts earlier than this does not wait for its slot


@dataclass(frozen=True)
class Finding:
    check: str
    level: str
    message: str
    fix: str | None = None


def examine() -> Iterator[Finding]:
    try:
        app, error = loading.load(given_settings())
        settings = app.settings
    except TickError as failure:
        yield Finding("settings", PROBLEM, str(failure), "correct that, and run `tick doctor` again")
        return
    source = settings.file or f"no file (looked for {', '.join(settings.looked)})"
    yield Finding("settings", OK, f"{source}; this host is {settings.host}")
    zones = zone_data.in_use()
    yield Finding("zones", OK, f"time zone data {zones.version}, from {zones.source}")
    if error:
        yield Finding("app", PROBLEM, str(error), "correct the app, or the `app` setting")
    elif app.name:
        yield Finding(
            "app", OK, f"{settings.app}; actions: {len(app.actions)}, declared tasks: {len(app.declarations)}"
        )
    found = launch(settings, app.source)
    yield from _of_permissions(settings, found)
    admin = None
    if missing := probe.missing_file(settings):
        yield Finding("database", PROBLEM, f"{missing} does not exist", "pass --config FILE, or run `tick init`")
    else:
        try:
            admin = app.admin
            yield from of_database(admin)
            yield from _of_commands(admin)
        except TickError as failure:
            admin = None
            yield Finding("database", PROBLEM, str(failure), "check database_url, and that the server is up")
    if not error:
        yield from _of_cron(app, found, connect=admin is not None)
    if admin:
        yield _of_ticks(admin, found)


def of_database(admin: Admin) -> Iterator[Finding]:
    db = admin.context.db
    yield Finding("database", OK, f"{db.settings.safe_url} ({db.can.server}); default zone {admin.timezone}")
    for doubt in opening.doubts(db):
        yield Finding("database", PROBLEM if doubt.fatal else WARNING if doubt.fix else OK, doubt.message, doubt.fix)
    how = "SELECT ... FOR UPDATE SKIP LOCKED" if db.can.row_locks else "an insert into tick_lock"
    yield Finding("claims", OK, f"{db.strategy}: a task is won by {how}")
    before, theirs, after = time.time(), admin.now().timestamp(), time.time()
    skew = min(max(theirs, before), after) - theirs  # the round trip proves nothing either way
    if abs(skew) <= _SKEW:
        yield Finding("clock", OK, f"the skew between this host and the database is {abs(skew):.1f}s")
    else:
        message = f"skew: this host is {abs(skew):.0f}s {'ahead of' if skew > 0 else 'behind'} the database"
        fix = "keep both on NTP (`timedatectl set-ntp true`); until then tasks may start up to a minute late"
        yield Finding("clock", WARNING, f"{message}, whose clock decides what is due", fix)


def _of_commands(admin: Admin) -> Iterator[Finding]:
    settings = admin.context.settings
    matching = admin.tasks(TaskFilter(search="command", state="recurring"))
    here = [t for t in matching if t.action == "command" and settings.host in (t.hosts or settings.host).split(",")]
    if here and not settings.allow_commands:
        message = f"this host leaves stored commands such as {here[0].name}"
        yield Finding("commands", WARNING, message, "set allow_commands = true, if it should run them")
    for user, name in {task.run_as: task.name for task in here if task.run_as}.items():
        if own_user() not in (None, user):
            message = f"a tick that runs as {own_user()} leaves the tasks of {user}, such as {name}"
            yield Finding("commands", WARNING, message, f"run a tick as {user} or root")
    mailing = (task.name for task in here if (rows.readable_values(task).get("params") or {}).get("mailto"))
    if not shutil.which(settings.sendmail) and (example := next(mailing, None)):
        message = f"there is no {settings.sendmail}, so the output of tasks such as {example} stays in history only"
        yield Finding("mail", WARNING, message, "install a mail transfer agent, or set `sendmail`")


def _of_cron(app: Tick, found: Launch, *, connect: bool) -> Iterator[Finding]:
    here = probe.facts_of(app)
    command = found.command("doctor", "--probe", "database" if connect else "app")
    if found.advice:
        message = f"cron would lack {' and '.join(found.secrets)}, which no file holds"
        yield Finding("cron", PROBLEM, message, "run `tick install --write`, or move that to a settings file")
    elif differences := probe.differences(here, probe.under_cron(command, own_account().home)):
        message = "\n".join(["under cron's bare environment, the start-up differs:", *differences])
        fix = "put the variables that your shell sets and the app reads in a file, and name it in `env_file`"
        yield Finding("cron", PROBLEM, message, fix)
    else:
        yield Finding("cron", OK, "the line that `tick install` prints starts up the same in cron's bare environment")
    if found.line() in _crontab_lines():
        return
    plain = probe.under_cron(shlex.join([*found.program, "doctor", "--probe", "app"]), str(Path.home()))
    if differences := probe.differences(here, plain):
        message = "\n".join(["a plain `tick run` in a crontab would differ:", *differences])
        yield Finding("cron", WARNING, message, f"use this line: {found.line()}")


def _crontab_lines() -> list[str]:
    try:
        return [line.strip() for line in cronfile.lines_of(user_crontab.read())]
    except TickError:  # ticks may well come from systemd or a ping
        return []


def _of_ticks(admin: Admin, found: Launch) -> Finding:
    settings, verdict = admin.context.settings, admin.status(ticks_only=True)
    regular = (host for host in verdict.hosts if host.host == settings.host and host.trigger in REGULAR_TRIGGERS)
    last = max((host.last_tick_at for host in regular), default=None)
    message = f"the last on this host was {distance(last, verdict.now)}" if last else "none has come on this host"
    if last and (verdict.now - last).total_seconds() <= settings.late_after:
        return Finding("ticks", OK, message)
    if found.line() in _crontab_lines():
        return Finding("ticks", WARNING, message, "your crontab has the line: wait a minute, then check that cron runs")
    return Finding("ticks", WARNING, message, "run `tick install --write`, with the same options")


def _of_permissions(settings: Settings, found: Launch) -> Iterator[Finding]:
    database, user = probe.sqlite_file(settings), own_account().name
    files = {settings.file: bool(settings.file and _holds_secret(settings.file, settings))}
    files |= {settings.env_file: True, database: True, found.secrets_file if found.secrets else None: True}
    findings = [
        finding
        for file, private in files.items()
        if file and os.path.exists(file)
        for finding in _of_file(file, private)
    ]
    for path in (database, database.parent) if database else ():
        if os.path.exists(path) and not os.access(path, os.W_OK):
            message = f"{user} cannot write to {path}, as SQLite must"
            findings.append(Finding("permissions", PROBLEM, message, f"chown {user} {shlex.quote(str(path))}"))
    yield from findings or [Finding("permissions", OK, "no settings, secrets or SQLite file are open to all users")]


def _holds_secret(file: Path, settings: Settings) -> bool:
    """Whether a setting that is secret here is named in the file."""
    text = file.read_text(encoding="utf-8-sig").lower().replace("-", "_")
    secret = {name: getattr(settings, name) for name in SECRETS}
    secret["database_url"] = settings.safe_url != settings.database_url
    secret["databases"] = any("@" in url for url in settings.databases.values())
    return any(value and name in text for name, value in secret.items())


def _of_file(file: Path, private: bool) -> Iterator[Finding]:
    mode, folder = file.stat().st_mode, file.parent.stat().st_mode
    fix = f"chmod {'600' if private else 'o-w'} {shlex.quote(str(file))}"
    if mode & stat.S_IWOTH:
        yield Finding("permissions", PROBLEM, f"any user can change {file}, and so run code as you", fix)
    elif private and mode & stat.S_IROTH:
        yield Finding("permissions", WARNING, f"any user can read {file}, which may hold secrets", fix)
    if folder & stat.S_IWOTH and not folder & stat.S_ISVTX:
        fix = f"chmod o-w {shlex.quote(str(file.parent))}"
        yield Finding("permissions", PROBLEM, f"any user can replace {file}, and so run code as you", fix)
