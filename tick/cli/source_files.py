"""Notices saved source and settings files, for `tick run --forever --reload`, without importing any of them."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from tick.config.settings import load_settings
from tick.errors import BadSettings

_SHORTEST_INTERVAL = 0.2
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages", "dist-packages")


class SourceFiles:
    """Polls, because change notifications do not cross every kind of mount into a container."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.interval = _SHORTEST_INTERVAL
        self._given = given
        self._folders = {Path.cwd()}
        self._files = {os.path.abspath(given.get("config") or os.environ.get("TICK_CONFIG") or "tick.toml")}
        self._locate()
        self._seen = dict(self._scan())

    def changed(self) -> str | None:
        """One of the files that were saved, added or removed since the last call."""
        began = time.monotonic()
        now = dict(self._scan())
        self.interval = max(_SHORTEST_INTERVAL, time.monotonic() - began)  # a vast tree must not take a whole core
        changed = sorted({path for path, _ in now.items() ^ self._seen.items()})
        for path in changed:
            # Python trusts a .pyc file whose source has the same size and was saved within the same second.
            if path.endswith(".py"):
                with suppress(OSError):
                    os.unlink(cache_from_source(path))
        if self._files.intersection(changed):
            self._locate()
            now = dict(self._scan()) | now
        self._seen = now
        return changed[0] if changed else None

    def _locate(self) -> None:
        """Finds what to watch. While the settings are broken, which each tick reports, it keeps what it had."""
        environment = dict(os.environ)
        try:
            settings = load_settings(**self._given)
        except BadSettings:
            return
        finally:  # ticks must read env_file themselves, or its old values would win over the saved ones
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
        self._files |= {str(file) for file in (settings.file, settings.env_file) if file}
        folders = [str(settings.folder), *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
        if sys.argv[0].endswith("manage.py"):
            folders.append(os.path.dirname(sys.argv[0]))
        package = (settings.app or "").partition(":")[0].partition(".")[0]
        if package not in ("", "tick") and (found := PathFinder.find_spec(package, [str(settings.folder), *sys.path])):
            folders += found.submodule_search_locations or [os.path.dirname(found.origin or "")]
        self._folders = {Path(os.path.abspath(folder)) for folder in folders}

    def _scan(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        outermost = [folder for folder in self._folders if self._folders.isdisjoint(folder.parents)]
        for path in (*self._files, *(path for folder in outermost for path in _sources(folder))):
            with suppress(OSError):
                stat = os.stat(path)
                yield path, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)


def _sources(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        if os.path.basename(folder) in _NOT_SOURCE or ("pyvenv.cfg" in files and folder != str(root)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        # Editors keep drafts and locks under names such as .#jobs.py.
        wanted = (name for name in files if name == ".env" or (name.endswith(".py") and not name.startswith(".")))
        yield from (os.path.join(folder, name) for name in wanted)
