"""What an application asks of tick while it serves requests: enqueue, wake, cancel and result."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from tick.errors import Invalid
from tick.registry import Registry

if TYPE_CHECKING:  # Importing an app should cost little, so the store waits until the database is first used.
    from tick.config.option_types import EnqueueOptions, ManyOptions
    from tick.store.caller import Steps
    from tick.tasks.context import Context
    from tick.tasks.enqueue import Batch
    from tick.tasks.result import Result

T = TypeVar("T")
Action = str | Callable[..., Any]
Params = Mapping[str, Any] | None


class Client(Registry, ABC):
    """With `connection=`, what these write commits or rolls back with the caller's transaction.

    The forms that begin with an a take an asynchronous connection, and leave all else that may block to a thread.
    """

    def __init__(self) -> None:
        super().__init__()
        self._context: Context | None = None
        self._used: set[Hashable] = set()  # the kinds of call whose modules have been imported

    @abstractmethod
    def _open_for(self, connection: Any) -> "Context": ...

    def _default_connection(self) -> Any:
        """What stands in for a `connection` that is not given. None is tick's own."""
        return None

    def _chosen(self, connection: Any) -> Any:
        return self._default_connection() if connection is None else connection

    def enqueue(self, action: Action, params: Params = None, **options: Unpack["EnqueueOptions"]) -> str:
        """Adds a one-off and returns its name.

        With `name`, a waiting task of that name is moved instead; a running one runs once more.
        """
        return self._enqueue(action, [params], options)[0]

    async def aenqueue(self, action: Action, params: Params = None, **options: Unpack["EnqueueOptions"]) -> str:
        return (await self._aenqueue(action, [params], options))[0]

    def enqueue_many(self, action: Action, params: Iterable[Params], **options: Unpack["ManyOptions"]) -> int:
        """Adds a one-off for each set of parameters, all or none, and returns how many."""
        return len(self._enqueue(action, _many(params, options), options))

    async def aenqueue_many(self, action: Action, params: Iterable[Params], **options: Unpack["ManyOptions"]) -> int:
        return len(await self._aenqueue(action, _many(params, options), options, many=True))

    def wake(self, name: str, *, connection: Any = None) -> None:
        """Has the next tick run a task, without shifting its schedule."""
        self._run(connection, partial(_waking, name))

    async def awake(self, name: str, *, connection: Any = None) -> None:
        await self._arun(connection, partial(_waking, name), "signal")

    def cancel(self, name: str, *, connection: Any = None) -> bool:
        """Withdraws a waiting one-off (False), or stops a task's run on whichever host (True)."""
        return self._run(connection, partial(_cancelling, name))

    async def acancel(self, name: str, *, connection: Any = None) -> bool:
        return await self._arun(connection, partial(_cancelling, name), "signal")

    def result(self, name: str) -> "Result":
        """Whether a task is waiting or running, or how it ended. Raises NotFound if nothing is known of it."""
        from tick.tasks.result import result

        return result(self._open_for(None), name)

    async def aresult(self, name: str) -> "Result":
        return await _in_thread(self.result, name)

    def _batch(self, context: "Context", action: Action, each: Iterable[Params], options: Mapping[str, Any]) -> "Batch":
        from tick.tasks.enqueue import Batch

        given = {key: value for key, value in options.items() if key != "connection"}
        return Batch(context, self.action_name(action), each, given)

    def _enqueue(self, action: Action, each: Iterable[Params], options: Mapping[str, Any]) -> list[str]:
        connection = self._chosen(options.get("connection"))
        batch = self._batch(self._open_for(connection), action, each, options)
        batch.write(connection)
        return batch.names

    async def _aenqueue(
        self, action: Action, each: Iterable[Params], options: Mapping[str, Any], *, many: bool = False
    ) -> list[str]:
        connection = self._chosen(options.get("connection"))
        if in_thread := _thread_for(connection):
            return await in_thread(self._enqueue, action, each, options)  # type: ignore[no-any-return]
        kind = None if many or options.get("at") else (self.action_name(action), *options)
        batch = await self._arun(connection, lambda context: self._batch(context, action, each, options).steps, kind)
        return batch.names

    def _run(self, connection: Any, plan: "Callable[[Context], Callable[[], Steps[T]]]") -> T:
        from tick.store import caller

        context = self._open_for(connection := self._chosen(connection))
        return caller.run(context.db, connection, plan(context))

    async def _arun(self, connection: Any, plan: "Callable[[Context], Callable[[], Steps[T]]]", kind: Hashable) -> T:
        """The first call of a `kind` connects and imports, so a thread prepares it.

        That goes for each call without a `kind` too: it may be large, or have to read a time zone's file.
        """
        if in_thread := _thread_for(connection := self._chosen(connection)):
            return await in_thread(self._run, connection, plan)  # type: ignore[no-any-return]

        def prepare() -> Callable[[], Any]:
            from tick.store import caller

            context = self._open_for(connection)
            return partial(caller.arun, context.db, connection, plan(context))

        write = prepare() if self._context and kind and kind in self._used else await _in_thread(prepare)
        self._used.add(kind)
        return await write()  # type: ignore[no-any-return]


async def _in_thread(function: Callable[..., T], *args: Any) -> T:
    from asyncio import to_thread

    return await to_thread(function, *args)


async def _in_djangos_thread(function: Callable[..., T], *args: Any) -> T:
    from asgiref.sync import sync_to_async

    return await sync_to_async(function)(*args)


def _thread_for(connection: Any) -> "Callable[..., Awaitable[Any]] | None":
    """tick's own connection and Django's are synchronous, so the whole call goes to a thread."""
    return _in_thread if connection is None else _in_djangos_thread if hasattr(connection, "vendor") else None


def _many(params: Iterable[Params], options: Mapping[str, Any]) -> Iterable[Params]:
    if "name" in options or isinstance(params, Mapping | str):
        raise Invalid("enqueue_many takes an iterable of parameter sets, and no name")
    return params


def _waking(name: str, context: "Context") -> Callable[[], "Steps[None]"]:
    from tick.tasks.signals import waking

    return partial(waking, context, name)


def _cancelling(name: str, context: "Context") -> Callable[[], "Steps[bool]"]:
    from tick.tasks.signals import cancelling

    return partial(cancelling, context, name)
