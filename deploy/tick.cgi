#!/opt/tick/bin/python
"""tick's web side as a CGI program. Apache needs `CGIPassAuth On` to hand over the password."""

import os
from wsgiref.handlers import CGIHandler

# Keep the settings file and the database outside the folder that the web server publishes.
os.environ.setdefault("TICK_CONFIG", "/etc/tick/tick.toml")

from tick.web import application

CGIHandler().run(application)
