"""Chooses between the system's time zone data and the tzdata package. `zoneinfo` takes the system's, however old."""

import os
import re
import zoneinfo
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import tzdata  # type: ignore[import-untyped]

_PACKAGE = "the tzdata package"


class ZoneData(NamedTuple):
    version: str
    source: str


@cache
def in_use() -> ZoneData:
    """The newer of the two. System data that does not say its version counts as older."""
    folder = next(filter(os.path.isdir, zoneinfo.TZPATH), None)
    if folder and (version := _version_in(folder)) >= tzdata.IANA_VERSION:
        return ZoneData(version, folder)
    return ZoneData(tzdata.IANA_VERSION, _PACKAGE)


def _version_in(folder: str) -> str:
    for name in ("tzdata.zi", "+VERSION"):  # Linux has the first, and macOS the second
        with suppress(OSError), open(os.path.join(folder, name), encoding="ascii", errors="replace") as file:
            if found := re.search(r"[0-9]{4}[a-z]+", file.readline()):
                return found[0]
    return ""


class _PackagedZone(zoneinfo.ZoneInfo):
    def __reduce__(self) -> tuple[Any, ...]:
        # Tasks are given times in this zone, and a zone that was read from a file could not be pickled or copied.
        return load, (self.key,)


@cache
def load(name: str) -> zoneinfo.ZoneInfo:
    if in_use().source != _PACKAGE:
        return zoneinfo.ZoneInfo(name)
    with open(os.path.join(os.path.dirname(tzdata.__file__), "zoneinfo", name), "rb") as file:
        return _PackagedZone.from_file(file, key=name)
