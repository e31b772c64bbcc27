"""An action's parameters, between Python's values and the JSON of a row. msgspec is imported at their first use."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Optional

from tick.config import signatures
from tick.config.options import dump_json, refuse_large_params
from tick.errors import Invalid, Unfit

if TYPE_CHECKING:
    from tick.config.param_forms import Parameter
    from tick.config.param_types import ParamType

_EMPTY = inspect.Parameter.empty
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@cache
def _types() -> ModuleType:
    from tick.config import param_types

    return param_types


class UnfitParameter(Unfit):
    def __init__(self, message: str, parameter: str) -> None:
        super().__init__(f"params: {message}", "params")
        self.parameter = parameter

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self).removeprefix("params: "), self.parameter)


class Parameters:
    """What one action takes. Iterating describes each parameter, for forms."""

    def __init__(self, action: str, function: Callable[..., Any] | None) -> None:
        self._action, self._function = action, function
        self._declared = signatures.declared(function) if function else {}
        every = [each.parameter for each in self._declared.values()]
        self._named = {each.name: each for each in every if each.kind in _BY_NAME}
        self._others = next((each for each in every if each.kind is each.VAR_KEYWORD), None)
        self._without_default = [
            each.name for each in every if each.default is _EMPTY and each.kind in (*_BY_NAME, each.POSITIONAL_ONLY)
        ]
        self._required = frozenset(n for n in self._without_default if not self._declared[n].behind_decorator)

    @property
    def takes_any(self) -> bool:
        return self._others is not None

    def __iter__(self) -> Iterator["Parameter"]:
        from tick.config.param_forms import Parameter

        for name, each in self._named.items():
            if not self._is_supplied(name):
                yield Parameter(name, self._types[name], name in self._required, each.default, each.annotation)

    def prepare(self) -> None:
        """Imports and builds now what the first parameters would."""
        if self._named or self._others:
            self._types, self._other_type  # noqa: B018

    @cached_property
    def _types(self) -> dict[str, "ParamType"]:
        return {name: self._type(each) for name, each in self._named.items()}

    @cached_property
    def _other_type(self) -> "ParamType | None":
        return self._type(self._others) if self._others else None

    def _type(self, parameter: inspect.Parameter) -> "ParamType":
        assert self._function
        annotation = signatures.resolve(self._function, parameter.annotation)
        if parameter.default is None and annotation is not Any:
            with suppress(TypeError):  # It is no type at all.
                annotation = Optional[annotation]  # noqa: UP045
        return _types().of(annotation)  # type: ignore[no-any-return]

    def _is_supplied(self, name: str) -> bool:
        """No row could hold this parameter, so it must come from the decorator that the function is behind."""
        return self._declared[name].behind_decorator and self._types[name].is_foreign

    @cached_property
    def _positions(self) -> list[str]:
        by_position = (name for name, each in self._named.items() if each.kind is each.POSITIONAL_OR_KEYWORD)
        return [name for name in by_position if not self._is_supplied(name)]

    @cached_property
    def _expected(self) -> frozenset[str]:
        return frozenset(self._positions).intersection(self._without_default) - self._required

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments of a call, all by name."""
        if not args:
            return kwargs
        if len(args) > len(self._positions):
            raise Unfit(f"params: {len(args)} arguments by position are too many; {self._takes()}", "params")
        named = dict(zip(self._positions, args, strict=False))
        for name, value in kwargs.items():
            if name in named:
                raise UnfitParameter(f"{name} is given twice, by position and by name", name)
            named[name] = value
        if self._expected and (missing := self._expected - named.keys()):
            raise UnfitParameter(
                f"{min(missing)} is missing; if a decorator supplies an argument, give the others by name", min(missing)
            )
        return named

    def load(self, text: str | bytes | None, *, stored: bool = True) -> dict[str, Any]:
        """The keyword arguments that this JSON stands for. A `stored` row may miss its annotations narrowly."""
        arguments = {}
        if text:
            types = self._types
            for name, raw in _types().split(text).items():
                kind = types.get(name) or self._other_type
                if kind is None:
                    raise self._unexpected(name)
                try:
                    arguments[name] = kind.decode(raw)
                except Exception:
                    arguments[name] = self._read(name, kind, raw, stored)
        if not arguments.keys() >= self._required:
            self.check_names(arguments)
        return arguments

    def check_names(self, given: Collection[str]) -> None:
        for name in given:
            if name not in self._named and not self._others:
                raise self._unexpected(name)
        for name in self._without_default:
            if name in self._required and name not in given:
                raise UnfitParameter(f"missing a required argument: {name!r}; {self._takes()}", name)

    def _unexpected(self, name: str) -> Unfit:
        return UnfitParameter(f"got an unexpected keyword argument {name!r}; {self._takes()}", name)

    def _read(self, name: str, kind: "ParamType", raw: Any, stored: bool) -> Any:
        try:
            return kind.read(raw, stored=stored)
        except Exception as error:  # A class of the application's may raise anything while it is built.
            raise UnfitParameter(f"{name}: {error}", name) from None

    def dump(self, params: Mapping[str, Any] | None, *, stored: bool = False) -> str | None:
        """The JSON of a row, if the action would get these very values from it."""
        if type(params) is not dict:
            if not isinstance(params, Mapping | None):
                kind = type(params).__name__
                raise Invalid(f"parameters must be a JSON object of keyword arguments, not {kind}", "params")
            params = dict(params or {})
        if not params:
            self.load(None)
            return None
        try:
            text: str = _types().encode(params).decode()
        except (TypeError, ValueError, RecursionError):
            text = dump_json({name: _plain(name, value) for name, value in params.items()})
        refuse_large_params(text)
        arrived = self.load(text, stored=stored)
        if arrived != params:
            for name, value in params.items():
                try:
                    if name not in arrived:
                        raise Invalid("the name of a parameter must be text")
                    (self._types.get(name) or self._other_type).refuse_changes(value, arrived[name])  # type: ignore[union-attr]
                except Invalid as error:
                    raise UnfitParameter(f"{name}: {error}", name) from None
        return text

    def plain(self, params: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """Python's values as those of JSON."""
        return json.loads(self.dump(params, stored=True) or "null")  # type: ignore[no-any-return]

    def _takes(self) -> str:
        takes = f"{self._action} takes {', '.join(self._declared) or 'no parameters'}"
        unreachable = self._declared.keys() - self._named.keys() - {self._others and self._others.name}
        return f"{takes}, and tick passes every parameter by name" if unreachable else takes


def _plain(name: str, value: Any) -> Any:
    try:
        plain = _types().to_plain(value)
        dump_json({name: plain})
    except (TypeError, ValueError, RecursionError) as error:
        raise UnfitParameter(f"{name}: it must be JSON: {error}", name) from None
    return plain


@cache
def of_unknown_action() -> Parameters:
    """For an action whose code is elsewhere: any names, and plain JSON."""
    return Parameters("the action", lambda **params: None)


def dump_result(value: Any) -> str:
    """What a task returned, as JSON. Raises TypeError, ValueError or RecursionError if it cannot be."""
    try:
        return dump_json(value)
    except TypeError:
        return dump_json(_types().to_plain(value))
