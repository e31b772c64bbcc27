"""A worker's event loop. It lasts as long as the worker, so that clients which tasks keep between runs stay usable."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from tick.workers.current import Current, run_of_context

T = TypeVar("T")

_CANCEL_WITHIN = 1.0


class _Executor(ThreadPoolExecutor):
    """Lets `run_in_executor` carry the context, as `to_thread` does, so that output and `current()` follow the run."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(copy_context().run, function, *args, **kwargs)


def _tracked_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    if run := run_of_context.get():
        if run._subtasks is None:
            run._subtasks = set()
        run._subtasks.add(task)
        task.add_done_callback(run._subtasks.discard)
    return task


def new_loop() -> asyncio.AbstractEventLoop:
    """A loop on which each run knows the asyncio tasks that it started."""
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_tracked_task)
    loop.set_default_executor(_Executor(thread_name_prefix="asyncio"))
    return loop


def finish(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T], run: Current | None) -> T:
    """Runs the loop until `awaitable` is done. If a signal interrupts that, it is cancelled and may clean up."""

    async def as_part_of_run() -> T:
        run_of_context.set(run)
        return await awaitable

    task = asyncio.Task(as_part_of_run(), loop=loop)
    try:
        return loop.run_until_complete(task)
    finally:
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))


async def cancel_subtasks(run: Current) -> bool:
    """Cancels the asyncio tasks that a run has left behind. False if some refuse to end."""
    left = [task for task in run._subtasks or () if task.cancel()]
    if left:
        await asyncio.wait(left, timeout=_CANCEL_WITHIN)
    return all(task.done() for task in run._subtasks or ())
