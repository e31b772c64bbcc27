"""Where a task may run: on which host, as which user, and under which limits."""

import os

from tick.config.accounts import own_account
from tick.config.settings import Settings
from tick.model import NAME_LIMIT, Spec


def own_user() -> str | None:
    """None for root, which can become anyone."""
    return own_account().name if os.geteuid() else None


def is_for(spec: Spec, host: str, user: str | None) -> bool:
    return (not spec.hosts or host in spec.hosts) and (not spec.user or user in (None, spec.user))


def group_lock(group: str, number: int) -> str:
    """A group with a limit of N has the locks numbered 0 to N - 1."""
    return f"limit:{group}:{number}"


def rate_name(action: str, group: str | None) -> str:
    """What a task's starts are counted under."""
    return (f"group:{group}" if group else f"action:{action}")[:NAME_LIMIT]


def most_workers(settings: Settings, *, recurring: bool) -> int:
    """On one host, across its ticks. One-offs leave a quarter of them."""
    most = settings.host_workers or 4 * settings.workers
    return most if recurring else max(most * 3 // 4, 1)
