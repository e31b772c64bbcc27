"""The `tick` command."""

import gc
import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Runs 1,440 times a day, so it spares itself what it can: collecting during imports, and the final teardown."""
    gc.disable()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a caller's blocked signals would make a tick unstoppable
    from tick.cli import exits

    code = run_command(sys.argv[1:])
    exits.wind_up()
    os._exit(code)


def run_command(words: list[str]) -> int:
    """Carries out a command line, and returns its exit code."""
    from tick.cli import exits

    if words == ["run"] or (words[:2] == ["run", "--config"] and len(words) == 3):  # the crontab line needs no parser
        from tick.cli.tick_now import tick_now

        return exits.guarded(lambda: tick_now({"config": words[2]} if words[2:] else {}))
    from tick.cli.group import invoke

    return exits.guarded(lambda: invoke(words))
