"""The `tick` command."""

import gc
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    """Runs 1,440 times a day, so it spares itself what it can: collecting during imports, and the final teardown."""
    gc.disable()
    from tick.cli import exits

    words = sys.argv[1:]
    if words == ["run"] or (words[:2] == ["run", "--config"] and len(words) == 3):  # the crontab line needs no parser
        from tick.cli.tick_now import tick_now

        code = exits.guarded(lambda: tick_now({"config": words[2]} if words[2:] else {}))
    else:
        from tick.cli.group import invoke

        code = exits.guarded(invoke)
    exits.wind_up()
    os._exit(code)
