"""tick's web side under Passenger, as on cPanel. Choose the Python of the environment that tick is installed in."""

import os

# Keep the settings file and the database outside the folder that the web server publishes.
os.environ.setdefault("TICK_CONFIG", os.path.expanduser("~/.config/tick/tick.toml"))

from tick.web import application

__all__ = ["application"]
