"""`tick doctor`."""

import json
import textwrap
from dataclasses import asdict

import click

from tick.cli import exits
from tick.cli.common import json_option, print_json, settings_options
from tick.cli.doctor import checks, probe
from tick.cli.text import printable


@click.command()
@click.option("--probe", "depth", type=click.Choice(probe.DEPTHS), hidden=True)
@json_option
@settings_options
def doctor(depth: str | None, as_json: bool) -> int:
    """Start up as cron would, and check the database, the clock and file permissions. It runs no task."""
    if depth:
        print("\n" + json.dumps(asdict(probe.start_up(depth))))
        return exits.OK
    findings = list(checks.examine())
    if as_json:
        print_json(map(asdict, findings))
    else:
        for finding in findings:
            text = finding.message + (f"\nfix: {finding.fix}" if finding.fix else "")
            print(f"{finding.level:8} {finding.check:12}", textwrap.indent(printable(text), " " * 22).lstrip())
    return exits.FAILED if any(finding.level == checks.PROBLEM for finding in findings) else exits.OK
