"""What a function takes, seen through its decorators."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

_ANYTHING = inspect.Signature([inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)])


class Declared(NamedTuple):
    parameter: inspect.Parameter
    behind_decorator: bool = False  # which passes on whatever it is given, and may supply this one itself


def layers(function: Any) -> Iterator[Any]:
    """A callable and what it wraps, from the outside in."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        yield function
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)


def is_async(function: Callable[..., Any] | None) -> bool:
    return any(
        inspect.iscoroutinefunction(layer) or inspect.iscoroutinefunction(type(layer).__call__)
        for layer in layers(function)
    )


def declared(function: Callable[..., Any]) -> dict[str, Declared]:
    """The parameters that a caller can give. A wrapper that lists its own hides those of the function inside."""
    own = _signature(function, follow_wrapped=False).parameters.values()
    found = {each.name: Declared(each) for each in own}
    wraps = any(hasattr(layer, "__wrapped__") for layer in layers(function))
    if not (wraps and any(each.kind is each.VAR_KEYWORD for each in own)):
        return found
    if inspect.isfunction(function):
        inner = [each.parameter for each in declared(function.__wrapped__).values()]  # type: ignore[attr-defined]
    else:  # A method or a partial has bound some arguments, which only `inspect` keeps track of.
        inner = list(_signature(function, follow_wrapped=True).parameters.values())
    named = {each.name: Declared(each) for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    return named | {each.name: Declared(each, True) for each in inner if each.name not in named}


def _signature(function: Callable[..., Any], **options: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # Annotations are evaluated on demand, and may name what was never imported.
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        return inspect.signature(function, **options)
    except ValueError:  # It is written in C.
        return _ANYTHING


def resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """An annotation as a type, or Any if there is none or it names what only a type checker imports."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    innermost = [*layers(function)][-1]
    namespace = getattr(innermost, "__globals__", None) or getattr(inspect.getmodule(innermost), "__dict__", {})
    with suppress(Exception):
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
    return Any
