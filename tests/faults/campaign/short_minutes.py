"""The `tick` command, with a watchdog that starts a tick every CAMPAIGN_PERIOD seconds instead of every minute."""

import os
import sys
from functools import partial

from tick.cli import main

if __name__ == "__main__":
    if "--forever" in sys.argv:
        from tick.cli import forever

        forever.Watchdog = partial(forever.Watchdog, period=float(os.environ["CAMPAIGN_PERIOD"]))
    main()
