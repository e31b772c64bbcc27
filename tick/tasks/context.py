"""What every use case works with: one app's code and its database."""

from copy import copy
from functools import lru_cache
from operator import attrgetter
from typing import Any

from tick import actions
from tick.config import options
from tick.config.fingerprints import fingerprint
from tick.config.settings import Settings
from tick.errors import Invalid
from tick.model import AppSource, Spec, Task, Values
from tick.registry import BUILT_IN, NEEDS_PERMISSION, Action, Registry
from tick.schedule import series
from tick.store.database import Database

_MOST_POLICIES = 20_000
_POLICY_COLUMNS = slice(Task._fields.index("cron"), Task._fields.index("options") + 1)
_SHARED_OPTIONS = ("every", "after", "timezone", "mode", "priority", "hosts", "user", "group")
_shared_columns = attrgetter(*(options.OPTIONS[name].column for name in _SHARED_OPTIONS))


@lru_cache(maxsize=4096)
def _shared_values(columns: tuple[Any, ...], rest: str | None) -> Values:
    """The options that rows tend to have in common even when each has its own action and cron expression."""
    given = zip(_SHARED_OPTIONS, columns, strict=True)
    stored = {name: value for name, value in given if value not in (None, options.OPTIONS[name].default)}
    return options.load_values(rest) | options.clean(stored)


class Context:
    def __init__(
        self,
        app: str | None,
        registry: Registry,
        db: Database,
        source: AppSource | None = None,
        import_error: str | None = None,
    ) -> None:
        self.app = app  # None without an app, which is not the same as an app that declares nothing
        self.registry = registry
        self.db = db
        self.source = source  # None if workers must be forked from this process
        self.import_error = import_error  # why a stand-in takes the place of the app
        self.inline = False  # in users' tests: every run happens in the caller's own process, however it was started
        self.dry_run = False  # in users' tests: commands, requests, SQL and shell conditions are recorded and not run
        self._policies: dict[tuple[Any, ...], Spec] = {}

    def with_patience(self, seconds: float) -> "Context":
        other = copy(self)
        other.db = self.db.with_patience(seconds)
        return other

    def fingerprint(self) -> str | None:
        registry = self.registry
        declared = (registry.declarations, list(registry.suppliers), self.settings.timezone)
        return self.app and fingerprint(*declared, *self.former_actions().items())

    def former_actions(self) -> dict[str, str]:
        """The present name of each action that was renamed, by its former names."""
        return {name: action.name for name, action in self.registry.actions.items() if name != action.name}

    @property
    def settings(self) -> Settings:
        return self.db.settings

    def knows(self, action: str) -> bool:
        if action in NEEDS_PERMISSION:
            return self.settings.allow_commands
        return action in self.registry.actions or action in BUILT_IN

    def action(self, name: str) -> Action:
        return self.registry.actions.get(name) or actions.built_in(name, self.db)

    def spec(self, values: Values) -> Spec:
        """Clean values as a task, with its action's defaults for the options that they leave out."""
        spec = options.check(self.registry.defaults(values.get("action", "")) | values)
        action = self.registry.actions.get(spec.action)
        if spec.user and spec.action != "command" and (action.command is None if action else spec.action in BUILT_IN):
            raise Invalid(f"user applies only to commands, and {spec.action} is not one", "user")
        series.check_bounds(spec)
        return spec

    def policy(self, task: Task) -> Spec:
        """A row's options other than its name, parameters and labels. Many rows share them, so they are parsed once."""
        if isinstance(task.params, str):
            options.refuse_large_params(task.params)
        key = (task.action, task[_POLICY_COLUMNS])
        if (spec := self._policies.get(key)) is None:
            if len(self._policies) >= _MOST_POLICIES:
                self._policies.clear()
            own = options.clean({"action": task.action} | ({"cron": task.cron} if task.cron else {}))
            zone = self.registry.defaults(own["action"]).get("timezone") or self.db.can.timezone
            spec = self.spec({"timezone": zone} | _shared_values(_shared_columns(task), task.options) | own)
            if (spec.action, spec.one_off, bool(spec.cron)) != (task.action, task.one_off, task.cron is not None):
                raise Invalid("its action has stray spaces, or a column of its schedule is blank instead of null")
            self._policies[key] = spec
        return spec
