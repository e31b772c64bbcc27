"""The `tick` command, with a watchdog that starts a tick every CAMPAIGN_PERIOD seconds instead of every minute."""

import os
import signal
import sys
import threading
import time
from functools import partial

from tick.cli import main


def _end_with_the_campaign():
    """If the campaign is killed, a watchdog or a tick whose run hangs would otherwise stay for ever."""
    while os.path.exists(f"/proc/{os.environ['CAMPAIGN_PID']}"):
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_campaign, daemon=True).start()
    if "--forever" in sys.argv:
        from tick.cli import forever

        forever.Watchdog = partial(forever.Watchdog, period=float(os.environ["CAMPAIGN_PERIOD"]))
    main()
