"""Remembers which database an app used, where no setting names one and only importing the app can tell."""

from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from tick.config.settings import Settings
from tick.config.urls import home


def _file(settings: Settings, suffix: str) -> Path:
    app = f"{settings.file or settings.folder}\0{settings.app}".encode(errors="replace")
    return home() / ".local/state/tick" / f"{blake2b(app, digest_size=8).hexdigest()}{suffix}"


def recall(settings: Settings) -> str | None:
    """The URL, with any password masked."""
    with suppress(OSError, ValueError):
        return _file(settings, ".url").read_text(encoding="utf-8") or None
    return None


def remember(settings: Settings, safe_url: str) -> None:
    """For an app that has just been imported. `settings` are those from before that."""
    with suppress(OSError, ValueError):  # a home that cannot be written to is no reason not to run
        if recall(settings) != safe_url:
            file = _file(settings, ".url")
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(safe_url, encoding="utf-8")
        _file(settings, ".db").unlink(missing_ok=True)


def make_spare(settings: Settings) -> Path:
    """The place for a SQLite file that keeps track of alerts for as long as the app's own database cannot be known."""
    file = _file(settings, ".db")
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return file
