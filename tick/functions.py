"""What the decorator adds to a function: `enqueue`, `aenqueue` and `using`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack

if TYPE_CHECKING:
    from tick.config.option_types import EnqueueOptions
    from tick.registry import Registry

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Enqueuer(Generic[P]):
    """A function's action, with options for the one-offs that it adds."""

    __slots__ = ("_action", "_options", "_registry")

    def __init__(self, registry: "Registry", action: str, options: Mapping[str, Any]) -> None:
        self._registry, self._action, self._options = registry, action, options

    def using(self, **options: Unpack["EnqueueOptions"]) -> "Enqueuer[P]":
        """The same with further options, such as `delay`, `name` or `connection`."""
        return Enqueuer(self._registry, self._action, {**self._options, **options})

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Adds a one-off that calls the function with these arguments, and returns the task's name."""
        app = self._registry._app()
        return app._enqueue(self._action, self._bound(app, args, kwargs), self._options)[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        app = self._registry._app()
        return (await app._aenqueue(self._action, self._bound(app, args, kwargs), self._options))[0]

    def _bound(self, app: "Registry", args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """A generator, so that the first look at the function's annotations is not taken on an event loop."""
        yield app.parameters(app.action_name(self._action)).bind(args, kwargs)

    def attach(self, function: Any) -> None:
        """A bound method takes no attributes, and an object's own are left alone. `app.enqueue` serves those."""
        for method in (self.using, self.enqueue, self.aenqueue):
            present = getattr(function, method.__name__, None)
            if present is None or isinstance(getattr(present, "__self__", None), Enqueuer):
                try:
                    setattr(function, method.__name__, method)
                except (AttributeError, TypeError):
                    return


class TaskFunction(Protocol[P, R_co]):
    """The type of a decorated function. At run time it is still the plain function."""

    __name__: str
    __qualname__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def using(self, **options: Unpack["EnqueueOptions"]) -> Enqueuer[P]: ...
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> str: ...
