"""Who a visitor is and what they may do, and how the answer of a site's `authorize` is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flask import Request

Authorize = Callable[["Request"], object]

_ROLES = dict.fromkeys(("admin", "change", "write"), True) | dict.fromkeys(("viewer", "view", "read"), False)


@dataclass(frozen=True)
class Access:
    """A visitor who may look. `name` is recorded with the runs that they start."""

    name: str
    may_change: bool = False


def read_access(answer: object) -> Access | None:
    """None refuses the visitor. An answer whose meaning is not clear raises TypeError, and so admits nobody."""
    match answer:
        case None | False | "":
            return None
        case True:
            return Access("admin", may_change=True)
        case str():
            return Access(answer, _ROLES.get(answer.strip().lower(), True))
        case Access(str(name), bool(may_change)) | (str(name), bool(may_change)):
            return Access(name, may_change)
        case (str(name), str(role)) if role.lower() in _ROLES:
            return Access(name, _ROLES[role.lower()])
    raise TypeError(
        f"authorize returned a {type(answer).__name__} that tick cannot read; "
        "return Access(name, may_change=True or False), None to refuse, or a redirect to the site's login"
    )
