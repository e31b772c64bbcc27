"""Runs one job in this process, and turns whatever happens into a result."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tick.errors import Fail, Invalid, Later, RunFailed, Skip, Unfit
from tick.registry import Condition
from tick.schedule.durations import parse_duration
from tick.workers import results, sentry
from tick.workers.capture import clip
from tick.workers.current import Current, Surroundings, only_run, run_of_context
from tick.workers.messages import TERMINATED, UNFIT, Job, Message, Order, Result, clock
from tick.workers.results import ERROR_LIMIT, Stopped

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Call(NamedTuple):
    """An action, ready to be called."""

    function: Callable[..., Any]
    arguments: Callable[[str | None], Mapping[str, Any]]  # from a row's parameters
    when: Condition | None = None
    hooked: bool = False  # the app's own Python code runs, so its hooks apply
    is_async: bool = False
    place: Mapping[str, Any] | None = None  # a declared command's directory and variables
    encode: Callable[[Any], str | None] = results.value_text  # makes JSON of what it returns


class Calls(Protocol):
    """The code that a worker can run."""

    def find(self, action: str) -> Call:
        """Raises Unfit for an action that this code lacks."""

    def supplier(self, name: str) -> Call:
        """A call that returns the supplier's tasks as plain values."""

    def why_not(self, condition: str, place: Mapping[str, Any]) -> str | None:
        """Runs a shell condition, and returns the reason if it says no."""


class Performer:
    """Runs jobs. One coroutine, `_attempt`, serves both the runs that have a worker to themselves and those that
    share an event loop. For the former it never suspends, since `_finish` then runs the loop itself.
    """

    def __init__(
        self,
        around: Surroundings,
        calls: Calls,
        on_started: Callable[[], object] = lambda: None,
        *,
        use_sentry: bool = True,
        finish: Callable[[Awaitable[Any]], Any] | None = None,
    ) -> None:
        """`on_started` is called after the app's start hooks, whose changes to the process are meant to stay.

        `finish` awaits a value in place of the worker's own event loop.
        """
        self._finish_elsewhere = finish
        self._around, self._registry, self._on_started = around, around.registry, on_started
        self._calls = calls
        self._found: dict[str, Call] = {}
        self._start_hooks = list(around.registry.start_hooks)
        self._loop: AbstractEventLoop | None = None
        self._use_sentry = use_sentry
        self._sentry = use_sentry and sentry.active_sdk()
        self.has_strays = False  # a run has left coroutines that refuse to end

    @property
    def loop(self) -> "AbstractEventLoop":
        if self._loop is None:
            from tick.workers import event_loop

            self._loop = event_loop.new_loop()
        return self._loop

    def start(self) -> None:
        """Calls the app's start hooks, once. One that fails is tried again by the next run."""
        while self._start_hooks:
            if isawaitable(returned := self._start_hooks[0]()):
                self._run_loop(returned, None)
            del self._start_hooks[0]
            self._sentry = self._use_sentry and sentry.active_sdk()
            self._on_started()

    def perform(self, job: Job, order: Order) -> Message:
        """Runs a job that has the worker to itself, and returns the fields of its `Result`."""
        run = only_run[0] = Current(job, order, self._around)
        try:
            self._attempt(run, job, order).send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            only_run[0] = None
        raise AssertionError("a run that has its worker to itself never suspends")

    async def perform_shared(self, job: Job, order: Order, write: Callable[[str], object]) -> Message:
        """Runs a job beside others, in an asyncio task of its own. `write` takes its output."""
        run = Current(job, order, self._around)
        run._write = write
        run_of_context.set(run)
        return await self._attempt(run, job, order)

    async def _attempt(self, run: Current, job: Job, order: Order) -> Message:
        started = clock()
        try:
            if order.supplier:
                call = self._calls.supplier(job.action)
            else:
                call = self._found.get(job.action) or self._found.setdefault(job.action, self._calls.find(job.action))
            arguments = call.arguments(job.params)
        except Unfit as unfit:
            return tuple(Result(job.task_id, UNFIT, started, 0.0, clip(str(unfit), ERROR_LIMIT)))
        except BaseException as error:
            return tuple(
                self._failure(run, RunFailed(str(error)) if isinstance(error, Invalid) else error, started, None)
            )
        scope = self._sentry and call.hooked and sentry.enter_scope(self._sentry, job)
        try:
            try:
                if call.when or job.when or (call.hooked and (self._start_hooks or self._registry.run_hooks)):
                    value = await self._call_guarded(run, call, arguments)
                elif (value := call.function(**arguments)) is not None or order.supplier:
                    value = call.encode(await self._finish(run, value))
            except Later as request:
                reason = clip(str(request), ERROR_LIMIT) or "asked to run again later"
                delay = parse_duration(request.delay)
                return tuple(Result(job.task_id, "skipped", started, clock() - started, reason, later=delay))
            finally:
                if run._subtasks:
                    await self._cancel_subtasks(run)
        except BaseException as error:
            return tuple(self._failure(run, error, started, call.hooked and self._sentry))
        finally:
            if scope:
                scope.close()
        return job.task_id, "ok", started, clock() - started, None, value, None, False, False, None, None

    def failure(self, job: Job, order: Order, error: BaseException) -> Result:
        """The result of a job that could not start, because a start hook raised."""
        return self._failure(Current(job, order, self._around), error, clock(), self._sentry)

    def _failure(self, run: Current, error: BaseException, started: float, sdk: Any) -> Result:
        result = Result(run._job.task_id, "failed", started, clock() - started)
        if isinstance(error, SystemExit) and not error.code:
            return result._replace(status="ok")
        if isinstance(error, Skip):
            return result._replace(
                status="skipped", error=clip(results.message(error), ERROR_LIMIT) or "skipped itself"
            )
        if isinstance(error, Stopped):
            return result._replace(status=TERMINATED, error=results.where_stopped(error))
        if run._write and _was_cancelled(error):
            return result._replace(status="cancelled", error=results.where_stopped(error))
        plain = isinstance(error, RunFailed | Fail)
        text = clip(results.message(error), ERROR_LIMIT) or "failed itself" if plain else results.error_text(error)
        in_sentry = bool(sdk) and not (isinstance(error, RunFailed) or run.will_retry(error))
        if in_sentry:
            sdk.capture_exception(error, tags={"task": run.task, "action": run._job.action})
        return result._replace(error=text, final=run._is_final(error), in_sentry=in_sentry)

    async def _call_guarded(self, run: Current, call: Call, arguments: Mapping[str, Any]) -> str | None:
        """Calls an action inside the app's hooks, and only if its conditions agree."""
        if call.hooked:
            self.start()
        with ExitStack() as stack:
            awaited_hooks = []
            for hook in self._registry.run_hooks if call.hooked else ():
                manager = hook()
                if call.is_async and hasattr(manager, "__aenter__"):
                    awaited_hooks.append(manager)
                else:
                    stack.enter_context(manager)
            if run.trigger not in ("manual", "retry"):
                place = call.place or (arguments if run._job.action == "command" else {})
                await self._ask(run, call.when, place)
                await self._ask(run, run._job.when, place)
            if awaited_hooks:
                return call.encode(await self._finish(run, _call_inside(awaited_hooks, call, arguments)))
            return call.encode(await self._finish(run, call.function(**arguments)))

    async def _ask(self, run: Current, condition: Condition | None, place: Mapping[str, Any]) -> None:
        if isinstance(condition, str):
            if reason := self._calls.why_not(condition, place):
                raise Skip(reason)
        elif condition and not await self._finish(run, condition()):
            raise Skip(f"the condition {getattr(condition, '__name__', 'when')} said no")

    async def _finish(self, run: Current, returned: Any) -> Any:
        """Awaits what a function returned, for as long as it can be awaited."""
        while isawaitable(returned):
            returned = await returned if run._write else self._run_loop(returned, run)
        return returned

    def _run_loop(self, awaitable: Awaitable[Any], run: Current | None) -> Any:
        from tick.workers import event_loop

        if self._finish_elsewhere:
            return self._finish_elsewhere(awaitable)
        return event_loop.finish(self.loop, awaitable, run)

    async def _cancel_subtasks(self, run: Current) -> None:
        from tick.workers import event_loop

        self.has_strays |= not await self._finish(run, event_loop.cancel_subtasks(run))

    def close(self) -> None:
        if self._loop:
            self._loop.close()


async def _call_inside(managers: list[Any], call: Call, arguments: Mapping[str, Any]) -> Any:
    async with AsyncExitStack() as stack:
        for manager in managers:
            await stack.enter_async_context(manager)
        returned = call.function(**arguments)
        return await returned if isawaitable(returned) else returned


def _was_cancelled(error: BaseException) -> bool:
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())
