"""What code declares: actions, scheduled tasks, suppliers, hooks and observers."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from types import BuiltinMethodType, MethodType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from tick.config import options as task_options
from tick.errors import Invalid
from tick.functions import Enqueuer, TaskFunction
from tick.model import EVERY_HOST, Values

if TYPE_CHECKING:
    from tick.app import Tick
    from tick.config.option_types import ScheduleOptions, TaskOptions
    from tick.config.params import Parameters
    from tick.events import Event

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
E = TypeVar("E", bound="Event")
Condition = Callable[[], Any] | str
Supplier = Callable[[], Iterable[Mapping[str, Any]]]

BUILT_IN = ("command", "http", "sql", "upkeep")
NEEDS_PERMISSION = ("command", "http", "sql")
"""Built-in actions whose parameters are code, and so may be stored only where `allow_commands` is on."""

_NEED_A_SCHEDULE = frozenset({"params", "starts", "ends", "after_finish"})
_OF_ITS_OWN_TASK = frozenset({*task_options.SCHEDULES, *_NEED_A_SCHEDULE, "mode", "jitter", "description"})
"""On an action that has a schedule, these describe that task. All other options are defaults for every task."""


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
    renamed_from: tuple[str, ...] = ()  # it is registered under these former names too

    @cached_property
    def defaults(self) -> Values:
        """The options that every task of this action has unless it says otherwise."""
        left_out = _OF_ITS_OWN_TASK if _has_schedule(self.options) else ()
        values = task_options.clean({name: value for name, value in self.options.items() if name not in left_out})
        return {name: value for name, value in values.items() if value != (EVERY_HOST,)}

    @property
    def summary(self) -> str:
        return str(self.options.get("description") or _summary(self.function) or "").partition("\n")[0]

    @cached_property
    def is_async(self) -> bool:
        from tick.config.signatures import is_async

        return is_async(self.function)

    @cached_property
    def parameters(self) -> "Parameters":
        from tick.config.params import Parameters

        return Parameters(self.name, self.function)

    def arguments(self, params: str) -> Mapping[str, Any]:
        """The keyword arguments for a row's parameters. Raises Unfit if other code might take them, else Invalid."""
        return self.parameters.load(params)

    def check(self, params: Mapping[str, Any] | None, *, stored: bool = False) -> None:
        """Raises Unfit unless the action takes these. With `stored`, it is as tolerant as `arguments`."""
        if self.name in BUILT_IN:  # Each of these checks its own values, and can say more about them.
            self.parameters.check_names(params or {})
        else:
            self.parameters.dump(params, stored=stored)


class Registry:
    """Collects declarations. Their values are parsed only when a tick finds that they changed."""

    def __init__(self, plugin: str | None = None) -> None:
        self._plugin = plugin
        self.file: str | None = None  # of the module that an app is named after
        self.actions: dict[str, Action] = {}
        self.declarations: dict[str, Values] = {}
        self.suppliers: dict[str, tuple[Supplier, Values]] = {}
        self.observers: list[tuple[type[Event], Callable[[Any], object]]] = []
        self.start_hooks: list[Callable[[], object]] = []
        self.run_hooks: list[Callable[[], AbstractContextManager[Any]]] = []
        self._names: dict[Hashable, str] = {}  # of actions, by function
        self._includers: list[Registry] = []

    @overload
    def task(self, bare: Callable[P, R], /) -> TaskFunction[P, R]: ...
    @overload
    def task(self, /, **options: Unpack["TaskOptions"]) -> Callable[[Callable[P, R]], TaskFunction[P, R]]: ...
    def task(self, bare: Any = None, /, **options: Any) -> Any:
        """Registers a function as an action and, given a schedule, as a task of the same name."""
        name, when = options.pop("name", None), options.pop("when", None)
        former = self.former_names(options.pop("renamed_from", None))
        retry_on = _exception_classes(options.pop("retry_on", None))

        def register(function: Any) -> Any:
            if not callable(function):
                raise Invalid(f"task takes its options by name; write cron={function!r} or every={function!r}")
            if not (title := name or getattr(function, "__name__", None)):
                raise Invalid(f"{function!r} has no name of its own; give name=")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise Invalid(f"{title} is a generator, so calling it would run nothing")
            values = self._values(options)
            action = Action(self._qualify(title), function, None, when, values, None, retry_on, former)
            self._register(action, {"description": summary} | values if (summary := _summary(function)) else values)
            Enqueuer(self, self.action_name(function), {}).attach(function)
            return function

        return register if bare is None else register(bare)

    def command(
        self,
        name: str,
        command: str | Sequence[object],
        *,
        cwd: object = None,
        env: Mapping[str, str] | None = None,
        env_file: object = None,
        run_env: bool = False,
        **options: Unpack["ScheduleOptions"],
    ) -> None:
        """Registers a shell line, or a list of arguments. What runs is taken from here, never from the database."""
        when, former = options.pop("when", None), self.former_names(options.pop("renamed_from", None))
        command = command if isinstance(command, str) else [str(word) for word in command]
        paths = {key: str(path) for key, path in (("cwd", cwd), ("env_file", env_file)) if path}
        arguments = {"command": command, "env": env, "run_env": run_env, "user": options.get("user"), **paths}
        name, values = self._qualify(name), self._values(options)
        self._register(Action(name, None, arguments, when, values, renamed_from=former), values | {"command": command})

    def schedule(
        self, name: str, action: str | Callable[..., Any], params: Any = None, **options: Unpack["ScheduleOptions"]
    ) -> None:
        """Declares a further task for an action, with parameters and a schedule of its own."""
        when, former = options.pop("when", None), self.former_names(options.pop("renamed_from", None))
        name, target, values = self._qualify(name), self.action_name(action), self._values(options)
        if not _has_schedule(values):
            raise Invalid(f"{name} needs cron, every, after or manual")
        if target in NEEDS_PERMISSION or when:  # What is code stays here, and the row only names it.
            values = self.defaults(target) | values
            retry_on = self.actions[target].retry_on if target in self.actions else ()
            self._register(Action(name, None, None, when, values, (target, params or {}), retry_on, former), values)
        else:
            self._declare(name, values | {"action": target, "params": params}, former)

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
        if self in plugin._includers:
            return
        plugin._includers.append(self)
        for table in ("actions", "declarations", "suppliers"):
            for name, value in getattr(plugin, table).items():
                self._add(table, name, value)
        for table in ("observers", "start_hooks", "run_hooks"):
            for value in getattr(plugin, table):
                self._append(table, value)

    def action_name(self, action: str | Callable[..., Any]) -> str:
        if isinstance(action, str):
            name = self._qualify(action) if self._qualify(action) in self.actions else action
            return self.actions[name].name if name in self.actions else name
        if name := self._names.get(_identity(action), ""):
            return name
        raise Invalid(f"{getattr(action, '__name__', action)} is not an action; decorate it with @app.task()", "action")

    def defaults(self, action: str) -> Values:
        return self.actions[action].defaults if action in self.actions else {}

    def parameters(self, action: str) -> "Parameters":
        """What an action takes, as far as this code knows."""
        from tick.config.params import of_unknown_action

        return self.actions[action].parameters if action in self.actions else of_unknown_action()

    def clean(self, values: Mapping[str, Any]) -> Values:
        """Parses a task's options. Parameters may be Python's values, as the action's annotations ask for."""
        action, params = values.get("action"), values.get("params")
        if isinstance(action, str) and action not in BUILT_IN and params and isinstance(params, Mapping):
            values = {**values, "params": self.parameters(action).plain(params)}
        return task_options.clean(values)

    def former_names(self, given: Any) -> tuple[str, ...]:
        """The names in a `renamed_from`. One with a dot is whole, so that a task can move between plugins."""
        if given is None:
            return ()
        names = [given] if isinstance(given, str) else given
        if not isinstance(names, Collection) or not all(isinstance(name, str) and name.strip() for name in names):
            raise Invalid(f"renamed_from: {given!r:.60} is not a name, or a list of names", "renamed_from")
        cleaned = (task_options.parse_option("name", name) for name in names)
        return tuple(sorted(name if "." in name else self._qualify(name) for name in cleaned))

    def _app(self) -> "Tick":
        """The app whose database this registry's functions are enqueued in."""
        apps = {includer._app() for includer in self._includers}
        if not apps:
            raise Invalid(f"the plugin {self._plugin} is in no app, so it has no database; call app.include() first")
        if len(apps) > 1:
            raise Invalid(f"the plugin {self._plugin} is in {len(apps)} apps; choose one with app.enqueue(function, …)")
        return apps.pop()

    def _qualify(self, name: str) -> str:
        return f"{self._plugin}.{name}" if self._plugin else name

    def _values(self, options: Mapping[str, Any]) -> Values:
        values = {task_options.option_name(key): value for key, value in options.items() if value is not None}
        if "at" in values:
            raise Invalid("at cannot be declared, since the task would come back after its run; enqueue it", "at")
        if "action" in values:
            raise Invalid("action cannot be declared here; app.schedule() gives an action a further task", "action")
        if "manual" in values and not task_options.parse_option("manual", values["manual"]):
            del values["manual"]
        if isinstance(after := values.get("after"), list | tuple) or callable(after):
            values["after"] = [self.action_name(parent) for parent in ([after] if callable(after) else after)]
        return values | ({"plugin": self._plugin} if self._plugin else {})

    def _register(self, action: Action, values: Values) -> None:
        if taken := {action.name, *action.renamed_from}.intersection(BUILT_IN):
            raise Invalid(f"{min(taken)!r} is the name of a built-in action; choose another with name=")
        if not (scheduled := _has_schedule(values)):
            _refuse_without_schedule(action.name, values)
        for name in (task_options.parse_option("name", action.name), *action.renamed_from):
            self._add("actions", name, action)
        if scheduled:
            self._declare(action.name, values | {"action": action.name}, action.renamed_from)

    def _declare(self, name: str, values: Values, former: Sequence[str]) -> None:
        self._add("declarations", name, values | {"name": name} | ({"renamed_from": list(former)} if former else {}))

    def _add(self, table: str, name: str, value: object) -> None:
        if getattr(self, table).setdefault(name, value) is not value:
            raise Invalid(f"{name!r} is declared twice; give one of them another name")
        if isinstance(value, Action) and value.function is not None:
            self._names.setdefault(_identity(value.function), value.name)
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


def _has_schedule(values: Mapping[str, Any]) -> bool:
    return not values.keys().isdisjoint(task_options.SCHEDULES)


def _refuse_without_schedule(name: str, values: Values) -> None:
    idle = {*(_NEED_A_SCHEDULE & values.keys())}
    if "hosts" in values and task_options.parse_option("hosts", values["hosts"]) == (EVERY_HOST,):
        idle.add("hosts")
    if idle:
        option = min(idle)
        raise Invalid(f"{name}: {option}={values[option]!r:.40} needs a schedule; give cron or every as well", option)


def _identity(function: object) -> Hashable:
    # Each look at a method makes a new object, which equals the last.
    return function if isinstance(function, MethodType | BuiltinMethodType) else id(function)


def _summary(function: Any) -> str | None:
    text = function and getattr(function, "func", function).__doc__
    return text.strip().partition("\n")[0] if text else None


def _exception_classes(given: Any) -> tuple[type[BaseException], ...]:
    if given is None:
        return ()
    classes = tuple(given) if isinstance(given, list | tuple | set | frozenset) else (given,)
    if not classes or not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise Invalid(f"retry_on: {given!r:.60} is not an exception class, or a list of them", "retry_on")
    return classes
