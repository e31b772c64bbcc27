"""tick: a scheduler with no daemon."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tick.app import Tick
    from tick.errors import Fail, Later, Skip, TickError
    from tick.model import Report
    from tick.registry import Plugin
    from tick.schedule.cron import Cron
    from tick.tasks.result import Result
    from tick.workers.current import current

__all__ = ["Cron", "Fail", "Later", "Plugin", "Report", "Result", "Skip", "Tick", "TickError", "current"]

_HOMES = {
    "Cron": "schedule.cron",
    "Fail": "errors",
    "Later": "errors",
    "Plugin": "registry",
    "Report": "model",
    "Result": "tasks.result",
    "Skip": "errors",
    "Tick": "app",
    "TickError": "errors",
    "current": "workers.current",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # On demand, so that the command can switch the garbage collector off before anything large is imported.
        if name not in _HOMES:
            raise AttributeError(f"module 'tick' has no attribute {name!r}")
        return getattr(import_module(f"tick.{_HOMES[name]}"), name)
