"""The system's users."""

import os
import pwd
from typing import NamedTuple


class Account(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int


def own_account() -> Account:
    """The user that this process runs as. One with no passwd entry, as in many containers, is named by its number."""
    try:
        return _account(pwd.getpwuid(os.geteuid()))
    except KeyError:
        return Account(str(os.geteuid()), "/", os.geteuid(), os.getegid())


def find_account(name: str) -> Account | None:
    try:
        return _account(pwd.getpwnam(name))
    except KeyError:
        return None


def _account(entry: pwd.struct_passwd) -> Account:
    return Account(entry.pw_name, entry.pw_dir, entry.pw_uid, entry.pw_gid)
