"""The exceptions that tick raises, and the three that a task may raise to steer its own run."""

from datetime import timedelta


class TickError(Exception):
    """A failure whose message names the value, the cause and the way out."""


class Invalid(TickError, ValueError):
    """A value cannot be used. `field` names the option at fault, where there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Unfit(Invalid):
    """Parameters do not fit an action as this code has it. They may fit it in other code."""


class BadSettings(TickError):
    """The settings are wrong or missing, or the app that they name cannot be loaded."""


class NotFound(TickError, LookupError):
    """There is no such task or run."""


class Conflict(TickError):
    """The task's present state does not allow this: its name is taken, or it is running."""


class NeedsForce(Conflict):
    """A retry would repeat work that has succeeded."""


class RunsElsewhere(Conflict):
    """This host cannot run the task. If it is woken, a host that can will run it."""


class Forbidden(TickError):
    """A setting must be switched on first."""


class Unavailable(TickError):
    """The database cannot be used."""


class Busy(Unavailable):
    """The database answers, but someone else holds a lock that is in the way."""


class Refused(Unavailable):
    """The database works, but will never take this write: a constraint, a trigger or a limit is in the way."""


class ClaimLost(TickError):
    """The run no longer holds its task, so what it was about to commit must be rolled back."""


class RunFailed(TickError):
    """Fails a run with this message and no traceback."""


class Skip(Exception):
    """Raised by a task: record this run as skipped, with the reason given."""


class Fail(Exception):
    """Raised by a task: record this run as failed, with the reason given, and do not retry it."""


class Later(Exception):
    """Raised by a task: run this slot again after `delay`, without using up a retry."""

    def __init__(self, delay: str | float | timedelta, reason: str = "") -> None:
        super().__init__(reason)
        self.delay = delay
