"""Runs a shell line or a list of arguments, in surroundings that do not depend on what started the tick."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC
from functools import cache
from pathlib import Path
from typing import Any

from tick.actions.params import expect_text, expect_text_by_name, refuse
from tick.config.accounts import find_account, own_account
from tick.config.files import read_env_file
from tick.errors import BadSettings, RunFailed
from tick.store.database import Database
from tick.workers import process_groups
from tick.workers.current import current
from tick.workers.results import Stopped

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


def run(
    db: Database,
    /,
    command: str | list[str],
    cwd: str | None = None,
    env: dict[str, str] | None = None,
    env_file: str | None = None,
    stdin: str | None = None,
    mailto: str | None = None,
    run_env: bool = False,
) -> None:
    """Runs a shell line, or a list of arguments."""
    place = {"cwd": cwd, "env": env, "env_file": env_file, "run_env": run_env, "user": current().user}
    run_declared(db, command=command, stdin=stdin, mailto=mailto, **place)


def run_declared(db: Database, /, command: str | list[str], **place: Any) -> None:
    code, path = _execute(db, command, place)
    if code == 127:
        raise RunFailed(f"exit 127: command not found. PATH was {path}; give the full path, or set PATH with --env")
    if code == 126:
        raise RunFailed("exit 126: the command was found but cannot be executed; check its permissions")
    if code:
        raise RunFailed(f"exit {code}" if code > 0 else f"killed by signal {-code} ({signal.strsignal(-code)})")


def why_not(db: Database, condition: str, place: Mapping[str, Any]) -> str | None:
    """Why a shell condition says no, if it does. One that cannot run at all fails the run instead."""
    shared = {key: place.get(key) for key in ("cwd", "env", "env_file", "run_env")}
    code, path = _execute(db, condition, shared | {"user": place.get("user") or current().user})
    if code in (126, 127) or code < 0:
        raise RunFailed(f"the condition `{condition}` could not run (exit {code}; PATH was {path})")
    return f"the condition `{condition}` exited with {code}" if code else None


def check(db: Database, params: Mapping[str, Any]) -> None:
    words = params["command"] if isinstance(params["command"], list) else [params["command"]]
    if not words or not all(isinstance(word, str) and "\0" not in word for word in words) or not words[0].strip():
        raise refuse("command", "must be a shell line or a list of arguments, and not empty")
    expect_text(params, "cwd", "env_file", "stdin", "mailto")
    if any(not name or "=" in name for name in expect_text_by_name(params, "env")):
        raise refuse("env", "has a name that is empty or holds =; give each variable's name and value apart")
    if any(character in (params.get("mailto") or "") for character in "\r\n"):
        raise refuse("mailto", "must be one line")


@cache
def _account(user: str | None) -> tuple[str, str, dict[str, Any]]:
    """A user's name and home, and the arguments that make a child process theirs."""
    account = find_account(user) if user else own_account()
    if account is None:
        raise RunFailed(f"there is no user {user!r} on this host")
    if account.uid == os.geteuid():
        return account.name, account.home, {}
    others = os.getgrouplist(account.name, account.gid)
    return account.name, account.home, {"user": account.uid, "group": account.gid, "extra_groups": others}


def _execute(db: Database, command: str | list[str], place: Mapping[str, Any]) -> tuple[int, str]:
    name, home, identity = _account(place.get("user"))
    env = {"SHELL": "/bin/sh", "PATH": DEFAULT_PATH, "HOME": home, "LOGNAME": name, **(place.get("env") or {})}
    # Relative paths are relative to the settings file, or else the home: never to wherever the tick was started.
    base = db.settings.file.parent if db.settings.file else Path(home)
    cwd = str(base / place["cwd"]) if place.get("cwd") else env["HOME"] if os.path.isdir(env["HOME"]) else "/"
    if place.get("env_file"):
        env |= _read_env_file(Path(cwd, place["env_file"]))
    if place.get("run_env"):
        now = current()
        env |= {
            "TICK_TASK": now.task,
            "TICK_SLOT": now.scheduled_for.astimezone(UTC).isoformat(),
            "TICK_ATTEMPT": str(now.attempt),
        }
    arguments = [env["SHELL"], "-c", command] if isinstance(command, str) else command
    stdin = place.get("stdin")
    with ExitStack() as stack:
        output = None
        if place.get("mailto"):
            from tick.actions.mail import mailing

            output = stack.enter_context(mailing(db.settings, place["mailto"], name, str(command), env, identity))
        stack.callback(process_groups.sweep)
        signals = stack.enter_context(_deferring_stop())
        try:
            child = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=env,
                stdin=subprocess.PIPE if stdin else None,
                stdout=output,
                stderr=output,
                pass_fds=[process_groups.lifeline] if process_groups.lifeline else [],
                **identity,
            )
        except OSError as error:
            if error.filename == cwd:
                raise RunFailed(f"cannot enter the directory {cwd}: {error.strerror}") from None
            return (127 if isinstance(error, FileNotFoundError) else 126), env["PATH"]
        child.communicate(stdin.encode(errors="surrogateescape") if stdin else None)
    if signals and child.returncode:
        raise Stopped
    return child.returncode, env["PATH"]


@contextmanager
def _deferring_stop() -> Iterator[list[int]]:
    """A TERM reaches the command too, which gets to end in its own way. Yields the signals that came meanwhile."""
    signals: list[int] = []
    if process_groups.lifeline is None:  # not in a worker
        yield signals
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    try:
        yield signals
    finally:
        signal.signal(signal.SIGTERM, before)


def _read_env_file(path: Path) -> dict[str, str]:
    try:
        return read_env_file(path)
    except BadSettings as error:
        raise RunFailed(str(error)) from None
