"""The programs that start another Python, or another tick, of this installation."""

import os
import re
import sys
import sysconfig
from pathlib import Path

from tick.errors import Unavailable


def python() -> str:
    """Under uWSGI and mod_wsgi, `sys.executable` is the server, or another Python than the one that is embedded."""
    exact = Path(sys.prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}")
    plain = exact.with_name("python3")
    if os.path.isfile(plain) and os.path.realpath(plain) == os.path.realpath(exact):
        return str(plain)  # a crontab line with this name survives an upgrade of Python
    for path in (exact, plain, Path(sys.executable or "")):
        if path.name.lower().startswith("python") and os.path.isfile(path):
            return str(path)
    raise Unavailable(f"there is no {exact} to run tasks with; point the server at a virtual environment")


def program() -> list[str]:
    script = Path(sysconfig.get_path("scripts"), "tick")
    # Without -P, a file in the home directory could stand in for any module.
    return [str(script)] if os.access(script, os.X_OK) else [python(), "-P", "-m", "tick"]


def find_manage_py() -> Path | None:
    """That of the Django project which this process has set up."""
    scripts = [Path(os.path.abspath(sys.argv[0]))] if sys.argv else []
    # Under a web server it is not the running script, but stands beside the package of settings, or one folder up.
    if project := import_folder(os.environ.get("DJANGO_SETTINGS_MODULE")):
        scripts += [project / "manage.py", project.parent / "manage.py"]
    return next((path for path in scripts if path.name == "manage.py" and path.is_file()), None)


def import_folder(name: str | None) -> Path | None:
    """The entry of Python's path under which a module was found, if it has been imported."""
    package = sys.modules.get(re.split("[.:]", name or "")[0])
    path = next(iter(getattr(package, "__path__", ())), None) or getattr(package, "__file__", None)
    return Path(os.path.abspath(path)).parent if path else None
