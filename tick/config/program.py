"""The programs that start another Python, or another tick, of this installation."""

import os
import sys
import sysconfig
from pathlib import Path

from tick.errors import Unavailable


def python() -> str:
    """Under uWSGI and mod_wsgi, `sys.executable` is the server, or another Python than the one that is embedded."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    candidates = [Path(sys.prefix, "bin", name), Path(sys.prefix, "bin", "python3"), Path(sys.executable or "")]
    for path in candidates:
        if path.name.lower().startswith("python") and os.access(path, os.X_OK):
            return str(path)
    raise Unavailable(f"there is no {candidates[0]} to run tasks with; point the server at a virtual environment")


def program() -> list[str]:
    script = Path(sysconfig.get_path("scripts"), "tick")
    # Without -P, a file in the home directory could stand in for any module.
    return [str(script)] if os.access(script, os.X_OK) else [python(), "-P", "-m", "tick"]
