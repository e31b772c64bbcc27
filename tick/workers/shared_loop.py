"""In a worker: runs of `async` functions that share the event loop. The guardian decides when each starts or stops."""

import asyncio
import signal
from collections.abc import Callable
from functools import partial

from tick.model import quick
from tick.workers.channel import Channel
from tick.workers.current import run_of_context
from tick.workers.messages import Job, Message, Order
from tick.workers.perform import Performer
from tick.workers.results import Stopped


class SharedLoop:
    def __init__(
        self, channel: Channel, performer: Performer, is_sound: Callable[[], bool], clean_up: Callable[[], bool]
    ) -> None:
        self._channel, self._performer, self._is_sound, self._clean_up = channel, performer, is_sound, clean_up
        self._loop = performer.loop
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._results: list[Message] = []
        self._leaving = False

    def serve(self, messages: list[Message | None]) -> bool:
        """Takes the messages off the list, and runs the loop until no run is left. False if the worker must exit."""
        try:
            self._performer.start()
        except Exception as error:
            _, order, jobs = messages.pop(0) or ()
            self._results = [tuple(self._performer.failure(Job(*job), Order(*order), error)) for job in jobs]
            self._send_results()
            return True
        before = signal.signal(signal.SIGTERM, self._on_term)
        self._loop.add_reader(self._channel.reader, lambda: self._obey(self._channel.receive()))
        self._loop.call_soon(self._obey, messages[:])
        messages.clear()
        while True:
            try:
                self._loop.run_forever()
            except (KeyboardInterrupt, SystemExit):  # asyncio lets these out of a task that a run has started
                continue
            if not self._tasks:
                break
            self._send_results()
        self._loop.remove_reader(self._channel.reader)
        signal.signal(signal.SIGTERM, before)
        self._leaving |= not self._clean_up()
        self._send_results()
        return not self._leaving

    def _on_term(self, number: int, _: object) -> None:
        signal.signal(number, lambda *_: None)  # cleaning up gets its time; KILL follows
        self._loop.call_soon_threadsafe(self._cancel_all)
        if run_of_context.get():  # this run holds the loop, so no cancel could reach it
            raise Stopped

    def _cancel_all(self) -> None:
        self._leaving = True
        for task in self._tasks.values():
            if not task.cancelling():
                self._cancel(task)

    def _cancel(self, task: asyncio.Task[None]) -> None:
        # Not at once: a task that is cancelled before its first step would end without a result.
        self._loop.call_soon(task.cancel)

    def _obey(self, messages: list[Message | None]) -> None:
        for message in messages:
            match message:
                case ("share", order, jobs):
                    self._start(Order(*order), jobs)
                case ("cancel", task_id) if task_id in self._tasks:
                    self._channel.send(("cancelling", task_id, None))
                    self._cancel(self._tasks[task_id])
        if None in messages or self._channel.ended:
            self._loop.remove_reader(self._channel.reader)
            self._cancel_all()

    def _start(self, order: Order, jobs: list[Message]) -> None:
        for job in map(partial(quick, Job), jobs):
            self._tasks[job.task_id] = asyncio.Task(self._run(job, order), loop=self._loop)

    async def _run(self, job: Job, order: Order) -> None:
        self._ended(job.task_id, await self._performer.perform_shared(job, order, partial(self._write, job.task_id)))

    def _write(self, task_id: int, text: str) -> None:
        self._channel.send(("output", task_id, text.encode(errors="backslashreplace")))

    def _ended(self, task_id: int, result: Message) -> None:
        del self._tasks[task_id]
        if not self._results:
            self._loop.call_soon(self._after_results)
        self._results.append(result)

    def _after_results(self) -> None:
        if self._tasks:
            self._leaving |= not self._is_sound()
            self._send_results()
        else:  # the last results wait until the process has been restored, since they free the worker
            self._loop.stop()

    def _send_results(self) -> None:
        results, self._results = self._results, []
        if self._leaving:
            self._channel.send(("leaving", 0, None))
        self._channel.send(("results", 0, results))
