"""The list of commands. Each is imported when it is asked for."""

from importlib import import_module

import click

from tick.cli import exits
from tick.cli.common import settings_options

_MODULES = {
    "run": ("run",),
    "runs": ("trigger", "retry", "cancel", "wake"),
    "tasks": ("add", "edit", "rename", "rm", "pause", "resume", "disable"),
    "ls_show": ("ls", "show"),
    "log": ("log",),
    "status": ("status", "silence"),
    "next": ("next",),
    "database": ("init", "sync", "schema"),
    "serve": ("serve",),
    "install.command": ("install",),
    "doctor.command": ("doctor",),
    "import_export": ("import", "export"),
}
_HOMES = {command: module for module, commands in _MODULES.items() for command in commands}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        module = import_module(f"tick.cli.{_HOMES[cmd_name]}")
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@settings_options
@click.version_option(package_name="tick-cron", prog_name="tick")
def commands() -> None:
    """A scheduler with no daemon. Put `* * * * * tick run` in a crontab, on one host or many."""


def invoke(words: list[str] | None = None) -> int:
    """Runs the command that these words name, by default the process's arguments, and returns its exit code."""
    try:
        return commands.main(args=words, prog_name="tick", standalone_mode=False) or exits.OK
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
