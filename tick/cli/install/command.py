"""`tick install`."""

import click

from tick.cli import exits
from tick.cli.common import get_app, settings_options
from tick.cli.doctor import probe
from tick.cli.install import user_crontab
from tick.cli.private import private_file
from tick.config.crontab_line import Launch, launch
from tick.errors import BadSettings, Invalid
from tick.importers import cronfile


@click.command()
@click.option("--write", is_flag=True, help="Add the line to your crontab, unless it is there.")
@settings_options
def install(write: bool) -> None:
    """Print the crontab line that reaches this database, app and host name."""
    app = get_app(whole=write)
    found = launch(app.settings, app.source)
    if not found.line().isprintable():
        raise Invalid(f"a crontab line cannot hold {found.line()!r}; rename the path that has the odd character")
    if app.settings.default_database and not app.name and probe.missing_file(app.settings):
        warning = "there is no database yet, so every tick would fail; run `tick add` or `tick init`, or pass --config"
        exits.complain(f"warning: {warning}")
    if write:
        _write(found)
        return
    print(found.line())
    if found.advice:
        exits.complain(found.advice)


def _write(found: Launch) -> None:
    before, line = user_crontab.read(), found.line()
    if not found.secrets_are_saved:
        try:
            found.secrets_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadSettings(f"cannot create {found.secrets_file.parent}: {error.strerror}") from None
        with private_file(found.secrets_file) as stream:
            stream.write(found.secrets_text)
        print(f"Saved {' and '.join(found.secrets)} in {found.secrets_file}, which only you can read.")
    after = cronfile.with_line(before, line)
    if after != before:
        user_crontab.write(after)
    print("Your crontab has this line already:" if after == before else "Added to your crontab:", line, sep="\n")
    for number, other in enumerate(cronfile.lines_of(after), 1):
        if cronfile.runs_tick(other) and other.strip() != line:
            exits.complain(f"line {number} starts a tick too; if this one replaces it, remove it with `crontab -e`")
