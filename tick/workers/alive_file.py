"""Shows that a tick is alive on SQLite, where a backup can keep it from even reading its lease.

A guardian locks one byte of a file beside the database for each lease, until no run can go on under it.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path


def _path(database: Path) -> str:
    return f"{database.resolve()}-alive"


def _byte(token: str) -> int:
    return int(token[:14], 16)


class AliveFile:
    def __init__(self, database: Path) -> None:
        owner = database.stat()
        self._fd = os.open(_path(database), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with suppress(PermissionError):  # whoever may use the database must be able to use this
            os.fchmod(self._fd, owner.st_mode & 0o666)
            os.fchown(self._fd, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)

    def hold(self, token: str) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, _byte(token))

    def release(self, token: str) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, _byte(token))

    def close(self) -> None:
        os.close(self._fd)


def is_held(database: Path, token: str) -> bool:
    try:
        with open(_path(database), "rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _byte(token))
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False
