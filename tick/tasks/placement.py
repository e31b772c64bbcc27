"""Where a task may run: on which host, as which user, and under which of its group's locks."""

import os
import pwd

from tick.model import Spec


def own_user() -> str | None:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name if os.geteuid() else None
    except KeyError:
        return str(os.geteuid())


def is_for(spec: Spec, host: str, user: str | None) -> bool:
    return (not spec.hosts or host in spec.hosts) and (not spec.user or user in (None, spec.user))


def limit_locks(spec: Spec) -> list[str]:
    return [f"limit:{spec.group}:{number}" for number in range(spec.limit)]
