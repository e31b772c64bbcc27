"""What code declares: actions, scheduled tasks, suppliers, hooks and observers."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from tick.config import options as task_options
from tick.errors import Invalid
from tick.model import EVERY_HOST, Values

if TYPE_CHECKING:
    from tick.events import Event

F = TypeVar("F", bound=Callable[..., Any])
E = TypeVar("E", bound="Event")
Condition = Callable[[], Any] | str
Supplier = Callable[[], Iterable[Mapping[str, Any]]]

BUILT_IN = ("command", "http", "sql", "upkeep")
NEEDS_PERMISSION = ("command", "http", "sql")
"""Built-in actions whose parameters are code, and so may be stored only where `allow_commands` is on."""

_INHERITED = (
    *("priority", "timeout", "retries", "retry_delay", "on_lost", "lease", "hosts", "user", "group", "limit"),
    *("rate", "concurrency", "alert_after", "warn_after", "plugin", "category"),
)


@dataclass(frozen=True)
class Action:
    """Code that can run: a function, or a command or a call that was declared in code."""

    name: str
    function: Callable[..., Any] | None = None
    command: Mapping[str, Any] | None = None
    when: Condition | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    calls: tuple[str, Mapping[str, Any]] | None = None  # another action, with parameters from the code
    retry_on: tuple[type[BaseException], ...] = ()  # if any are given, other exceptions are not retried

    @cached_property
    def defaults(self) -> Values:
        """The options that every task of this action has unless it says otherwise."""
        values = task_options.clean({name: self.options[name] for name in _INHERITED if name in self.options})
        return {name: value for name, value in values.items() if value != (EVERY_HOST,)}

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function) if self.function else inspect.Signature()

    def arguments(self, params: str) -> Mapping[str, Any]:
        """The keyword arguments for a row's parameters. Raises Unfit if other code might take them, else Invalid."""
        try:
            given = json.loads(params)
        except ValueError as error:
            raise Invalid(f"params: not valid JSON: {error}", "params") from None
        if not isinstance(given, dict | None):
            raise Invalid("params: not a JSON object", "params")
        return given or {}

    def check(self, params: Mapping[str, Any] | None) -> None:
        try:
            self.signature.bind(**(params or {}))
        except TypeError as error:
            takes = ", ".join(self.signature.parameters) or "no parameters"
            raise Invalid(f"params: {error}; {self.name} takes {takes}", "params") from None


class Registry:
    """Collects declarations. Their values are parsed only when a tick finds that they changed."""

    def __init__(self, plugin: str | None = None) -> None:
        self._plugin = plugin
        self.actions: dict[str, Action] = {}
        self.declarations: dict[str, Values] = {}
        self.suppliers: dict[str, tuple[Supplier, Values]] = {}
        self.observers: list[tuple[type[Event], Callable[[Any], object]]] = []
        self.start_hooks: list[Callable[[], object]] = []
        self.run_hooks: list[Callable[[], AbstractContextManager[Any]]] = []
        self._includers: list[Registry] = []

    @overload
    def task(self, bare: F, /) -> F: ...
    @overload
    def task(
        self, /, *, name: str | None = None, when: Condition | None = None, **options: Any
    ) -> Callable[[F], F]: ...
    def task(
        self, bare: Any = None, /, *, name: str | None = None, when: Condition | None = None, **options: Any
    ) -> Any:
        """Registers a function as an action and, given `cron`, `every` or `after`, as a task of the same name."""

        def register(function: F) -> F:
            if not callable(function):
                raise Invalid(f"task takes its options by name; write cron={function!r} or every={function!r}")
            if not (title := name or getattr(function, "__name__", None)):
                raise Invalid(f"{function!r} has no name of its own; give name=")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise Invalid(f"{title} is a generator, so calling it would run nothing")
            summary = (getattr(function, "func", function).__doc__ or "").strip().partition("\n")[0]
            values = self._values({"description": summary or None} | options)
            self._register(Action(self._qualify(title), function, None, when, values), values)
            return function

        return register if bare is None else register(bare)

    def command(
        self,
        name: str,
        command: str | Sequence[str],
        *,
        cwd: object = None,
        env: Mapping[str, str] | None = None,
        env_file: object = None,
        run_env: bool = False,
        user: str | None = None,
        when: Condition | None = None,
        **options: Any,
    ) -> None:
        """Registers a shell line, or a list of arguments. What runs is taken from here, never from the database."""
        command = command if isinstance(command, str) else [str(word) for word in command]
        paths = {key: str(path) for key, path in (("cwd", cwd), ("env_file", env_file)) if path}
        arguments = {"command": command, "env": env, "run_env": run_env, "user": user, **paths}
        values = self._values(options | {"user": user})
        self._register(Action(self._qualify(name), None, arguments, when, values), values | {"command": command})

    def schedule(
        self,
        name: str,
        action: str | Callable[..., Any],
        params: Any = None,
        *,
        when: Condition | None = None,
        **options: Any,
    ) -> None:
        """Declares a further task for an action, with parameters and a schedule of its own."""
        name, target, values = self._qualify(name), self.action_name(action), self._values(options)
        if not any(kind in values for kind in task_options.SCHEDULES):
            raise Invalid(f"{name} needs cron, every or after")
        if target in NEEDS_PERMISSION or when:  # what is code stays here, and the row only names it
            values = self.defaults(target) | values
            self._register(Action(name, when=when, options=values, calls=(target, params or {})), values)
        else:
            self._declare(name, values | {"action": target, "params": params})

    def supplier(self, function: Supplier) -> Supplier:
        """Registers a function that returns tasks, as mappings of options. Every tick calls it."""
        self._add("suppliers", self._qualify(function.__name__), (function, self._values({})))
        return function

    def on(self, kind: type[E]) -> Callable[[Callable[[E], object]], Callable[[E], object]]:
        """Registers an observer of one kind of event."""

        def register(observer: Callable[[E], object]) -> Callable[[E], object]:
            self._append("observers", (kind, observer))
            return observer

        return register

    def on_worker_start(self, hook: F) -> F:
        """Registers a function that each worker process calls before its first Python task."""
        self._append("start_hooks", hook)
        return hook

    def around_run(self, hook: F) -> F:
        """Registers a context manager factory that wraps each Python run, in its worker."""
        self._append("run_hooks", hook)
        return hook

    def include(self, plugin: "Registry") -> None:
        """Adds all that a plugin declares, now or later."""
        plugin._includers.append(self)
        for table in ("actions", "declarations", "suppliers"):
            for name, value in getattr(plugin, table).items():
                self._add(table, name, value)
        for table in ("observers", "start_hooks", "run_hooks"):
            for value in getattr(plugin, table):
                self._append(table, value)

    def action_name(self, action: str | Callable[..., Any]) -> str:
        if isinstance(action, str):
            return self._qualify(action) if self._qualify(action) in self.actions else action
        for candidate in self.actions.values():
            if candidate.function == action:
                return candidate.name
        raise Invalid(f"{getattr(action, '__name__', action)} is not an action; decorate it with @app.task()", "action")

    def defaults(self, action: str) -> Values:
        return self.actions[action].defaults if action in self.actions else {}

    def _qualify(self, name: str) -> str:
        return f"{self._plugin}.{name}" if self._plugin else name

    def _values(self, options: Mapping[str, Any]) -> Values:
        values = {task_options.option_name(key): value for key, value in options.items() if value is not None}
        if "at" in values:
            raise Invalid("at cannot be declared, since the task would come back after its run; enqueue it", "at")
        if isinstance(after := values.get("after"), list | tuple) or callable(after):
            values["after"] = [self.action_name(parent) for parent in ([after] if callable(after) else after)]
        return values | ({"plugin": self._plugin} if self._plugin else {})

    def _register(self, action: Action, values: Values) -> None:
        if action.name in BUILT_IN:
            raise Invalid(f"{action.name!r} is the name of a built-in action; choose another with name=")
        self._add("actions", task_options.parse_option("name", action.name), action)
        if any(name in values for name in task_options.SCHEDULES):
            self._declare(action.name, values | {"action": action.name})

    def _declare(self, name: str, values: Values) -> None:
        self._add("declarations", name, values | {"name": name})

    def _add(self, table: str, name: str, value: object) -> None:
        if getattr(self, table).setdefault(name, value) is not value:
            raise Invalid(f"{name!r} is declared twice; give one of them another name")
        for includer in self._includers:
            includer._add(table, name, value)

    def _append(self, table: str, value: object) -> None:
        getattr(self, table).append(value)
        for includer in self._includers:
            includer._append(table, value)


class Plugin(Registry):
    """A named group of actions and tasks. Their names become `plugin.name` in the app that includes it."""

    def __init__(self, name: str) -> None:
        super().__init__(task_options.parse_option("name", name))
        self.name = name


def fingerprint(*declared: object) -> str:
    """Identifies declarations as they were typed, the same in every process."""
    from hashlib import blake2b

    text = json.dumps(declared, default=lambda value: sorted(value) if isinstance(value, set) else str(value))
    return blake2b(text.encode(), digest_size=16).hexdigest()
