"""Gives a worker the code behind each action's name."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tick.config.options import dump_json
from tick.errors import Invalid, RunFailed, Unfit
from tick.registry import BUILT_IN, Action
from tick.tasks.context import Context
from tick.workers.perform import Call


class AppCalls:
    def __init__(self, context: Context) -> None:
        self._context, self._registry = context, context.registry

    def find(self, action: str) -> Call:
        if action in BUILT_IN:
            return Call(self._built_in(action), _plain_arguments)
        if (found := self._registry.actions.get(action)) is None:
            raise Unfit(f"the code that this worker imported has no action {action}")
        hooked = callable(found.when)
        # What was declared in code ignores whatever parameters its row holds.
        if found.command is not None:
            command = partial(self._run_declared, found.command)
            return Call(command, lambda _: {}, found.when, hooked, place=found.command)
        if found.calls:
            target, params = self.find(found.calls[0]), found.calls[1]
            text = dump_json(self._registry.clean({"action": found.calls[0], "params": params})["params"])
            return target._replace(
                arguments=lambda _: target.arguments(text), when=found.when, hooked=hooked or target.hooked
            )
        assert found.function
        return Call(found.function, _typed_arguments(found), found.when, True, found.is_async)

    def supplier(self, name: str) -> Call:
        if name not in self._registry.suppliers:
            raise Unfit(f"the code that this worker imported has no supplier {name}")
        return Call(self._registry.suppliers[name][0], lambda _: {}, hooked=True, encode=self._encode_supplied)

    def why_not(self, condition: str, place: Mapping[str, Any]) -> str | None:
        if self._context.dry_run:
            print(f"not run: the condition `{condition}`")
            return None
        from tick.actions import command

        return command.why_not(self._context.db, condition, place)

    def _built_in(self, action: str) -> Callable[..., Any]:
        if self._context.dry_run:
            return partial(_describe, action)
        function = self._context.action(action).function
        assert function
        return function

    def _run_declared(self, arguments: Mapping[str, Any]) -> None:
        if self._context.dry_run:
            return _describe("command", command=arguments["command"])
        from tick.actions import command

        return command.run_declared(self._context.db, **arguments)

    def _encode_supplied(self, supplied: Any) -> str:
        if supplied is None:
            raise RunFailed("it returned None; return an empty list to retire all of its tasks")
        return dump_json([self._plain_task(dict(task)) for task in supplied])

    def _plain_task(self, task: dict[str, Any]) -> dict[str, Any]:
        """A supplied task as JSON. One whose parameters do not fit goes as it is, and is refused by itself."""
        plain = {key: _plain_option(value) for key, value in task.items()}
        plain["action"] = self._registry.action_name(task.get("action", ""))
        if task.get("params"):
            try:
                plain |= self._registry.clean({"action": plain["action"], "params": task["params"]})
            except Invalid:
                plain["params"] = json.loads(json.dumps(task["params"], default=repr, skipkeys=True))
        return plain


def _plain_option(value: Any) -> Any:
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    return value.isoformat() if hasattr(value, "isoformat") else value


def _describe(action: str, /, **params: Any) -> None:
    from tick.config.secrets import mask_params

    print(f"not run: {action} {dump_json(mask_params(params))}")


def _plain_arguments(params: str | None) -> Mapping[str, Any]:
    try:
        given = json.loads(params or "{}")
    except ValueError as error:
        raise Invalid(f"params: not valid JSON: {error}") from None
    if not isinstance(given, dict | None):
        raise Invalid("params: not a JSON object")
    return given or {}


def _typed_arguments(action: Action) -> Callable[[str | None], Mapping[str, Any]]:
    code = getattr(action.function, "__code__", None)
    # Reading a signature takes longer than a quick run, and a function that names no parameter needs none.
    needs_none = code and not (code.co_argcount or code.co_kwonlyargcount or hasattr(action.function, "__wrapped__"))

    def arguments(params: str | None) -> Mapping[str, Any]:
        nonlocal needs_none
        if params and params != "{}":
            return action.arguments(params)
        if not needs_none:
            action.check(None, stored=True)
            needs_none = True
        return {}

    return arguments
