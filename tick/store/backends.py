"""Former names of what is now in `dialects/`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tick.store import dialects


def file_of(url: str) -> Path | None:
    return dialects.of(url).file(url)


def connect(url: str, idle_limit: float | None = None) -> Any:
    return dialects.of(url).connect(url, idle_limit)


def create_engine(url: str, creator: Callable[[], Any], **options: Any) -> Any:
    return dialects.of(url).create_engine(creator, **options)
