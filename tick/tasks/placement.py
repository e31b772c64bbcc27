"""Where a task may run: on which host, as which user, and under which of its group's locks."""

import os

from tick.config.accounts import own_account
from tick.model import Spec


def own_user() -> str | None:
    """None for root, which can become anyone."""
    return own_account().name if os.geteuid() else None


def is_for(spec: Spec, host: str, user: str | None) -> bool:
    return (not spec.hosts or host in spec.hosts) and (not spec.user or user in (None, spec.user))


def limit_locks(spec: Spec) -> list[str]:
    return [f"limit:{spec.group}:{number}" for number in range(spec.limit)]
