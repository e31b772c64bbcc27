"""The crontab line that reaches the database of these settings."""

import shlex
import sys

from tick.settings import Settings


def crontab_line(settings: Settings) -> str:
    words = [sys.executable, "-m", "tick", "run"]
    if settings.file:
        words += ["--config", str(settings.file)]
    return "* * * * * " + shlex.join(words).replace("%", "\\%")
