"""In the guardian: the runs that share a worker's event loop, and the jobs that wait for a place among them."""

import marshal
from collections import defaultdict, deque
from dataclasses import dataclass, field

from tick.model import quick
from tick.workers.capture import Capture
from tick.workers.channel import Channel
from tick.workers.messages import CRASHED, TERMINATED, BatchNews, Job, Message, Order, Result, clock
from tick.workers.output import SHOW_AFTER, LiveView, OutputPipe
from tick.workers.stops import RECALL_AFTER, STOP_GRACE, Stop, stopped_result, timeout_reason

BLOCKED_AFTER = 1.5
"""A loop that has not taken note of a cancel after this many seconds counts as blocked."""

_CHECK_EVERY = 0.05
_BESIDE = "lost with its worker, which was stopped because of another run"


@dataclass
class _Waiting:
    batch: int
    order: Order
    jobs: list[Message]
    since: float


@dataclass
class _Queue:
    width: int = 1
    running: int = 0
    waiting: deque[_Waiting] = field(default_factory=deque)


@dataclass
class _Cancel:
    status: str
    reason: str
    give_up_at: float
    noted: bool = False  # the loop has seen it, so this run is not waiting behind one that blocks


@dataclass(slots=True)
class _Run:
    source: _Waiting
    job: Message
    started: float
    view: LiveView | None = None
    capture: Capture | None = None
    cancel: _Cancel | None = None


class SharedRuns:
    def __init__(self, channel: Channel, output: OutputPipe) -> None:
        self._channel, self._output = channel, output
        self._queues: dict[str | None, _Queue] = defaultdict(_Queue)
        self._runs: dict[int, _Run] = {}  # by task, the oldest first
        self._news: dict[int, BatchNews] = {}
        self._checked_at = self._shown_at = 0.0
        self._blamed: int | None = None  # the task for whose sake the worker is being stopped
        self._cut_off: list[tuple[_Run, Result]] = []  # ended while the worker was being stopped
        output.streamed = None

    @property
    def over(self) -> bool:
        return not (self._runs or self._cut_off or any(queue.waiting for queue in self._queues.values()))

    def holds(self, token: str) -> bool:
        waiting = (each for queue in self._queues.values() for each in queue.waiting)
        sources = (*waiting, *(run.source for run in self._runs.values()), *(run.source for run, _ in self._cut_off))
        return any(source.order.token == token for source in sources)

    def add(self, batch: int, order: Order, jobs: bytes) -> None:
        queue = self._queues[order.queue]
        queue.width = order.width
        queue.waiting.append(_Waiting(batch, order, marshal.loads(jobs), clock()))
        self.admit()

    def admit(self) -> None:
        """Starts waiting jobs as far as their queues have places."""
        now = clock()
        for queue in self._queues.values():
            while queue.waiting and (places := queue.width - queue.running) > 0:
                source = queue.waiting[0]
                jobs, source.jobs = source.jobs[:places], source.jobs[places:]
                if not source.jobs:
                    queue.waiting.popleft()
                queue.running += len(jobs)
                self._runs.update({job[0]: _Run(source, job, now) for job in jobs})
                self._channel.send(("share", tuple(source.order), jobs))

    def recall(self, *, before: float = float("inf")) -> None:
        for queue in self._queues.values():
            while queue.waiting and queue.waiting[0].since < before:
                source = queue.waiting.popleft()
                self._news_of(source.batch).unstarted.extend(job[0] for job in source.jobs)

    def _news_of(self, batch: int) -> BatchNews:
        return self._news.get(batch) or self._news.setdefault(batch, BatchNews(batch, [], [], []))

    def hear(self, messages: list[Message], stop: Stop | None) -> None:
        # Output that went past sys.stdout, as a child process's does, names no run. It is kept if there is only one.
        if self._output.capture.size and (text := self._output.take_unfinished()) and len(self._runs) == 1:
            self._hear_of_run(next(iter(self._runs.values())), "output", text.encode())
        for message in messages:
            if message[0] == "results":
                for result in message[2]:
                    run = self._runs.pop(result[0])
                    self._queues[run.source.order.queue].running -= 1
                    self._hear_result(run, result, stop)
            # A loop that a signal has unblocked takes note of old cancels, which no longer says anything.
            elif message[1] in self._runs and not (stop and message[0] == "cancelling"):
                self._hear_of_run(self._runs[message[1]], message[0], message[2])

    def _hear_of_run(self, run: _Run, kind: str, value: Message | bytes | str | None) -> None:
        if isinstance(value, bytes):
            run.capture = run.capture or Capture(self._output.limit)
            run.capture.add(value)
        elif kind == "progress":
            run.view = run.view or LiveView()
            run.view.progress = str(value)
        elif kind == "cancelling" and run.cancel:
            run.cancel.noted, run.cancel.give_up_at = True, clock() + STOP_GRACE

    def _hear_result(self, run: _Run, message: Message, stop: Stop | None) -> None:
        result = quick(Result, message)
        if run.cancel and run.cancel.noted and not stop:
            result = stopped_result(result, run.cancel.status, run.cancel.reason)
        elif result.status in (TERMINATED, "cancelled"):
            if stop:
                self._cut_off.append((run, result))
                return
            result = result._replace(status=TERMINATED)  # someone else has signalled the worker
        elif not (run.capture or run.view):
            self._news_of(run.source.batch).results.append(message)
            return
        self._report(run, result)

    def _report(self, run: _Run, result: Result) -> None:
        shown = {"output": run.capture and run.capture.text(), "progress": run.view and run.view.progress}
        self._news_of(run.source.batch).results.append(tuple(result._replace(**shown)))  # type: ignore[arg-type]

    def cancel(self, task_id: int, status: str, reason: str) -> None:
        if (run := self._runs.get(task_id)) and not run.cancel:
            run.cancel = _Cancel(status, reason, clock() + BLOCKED_AFTER)
            self._channel.send(("cancel", task_id))

    def is_stuck(self, now: float) -> bool:
        """Cancels the runs that have timed out. True if the worker must be stopped, because a cancel had no effect."""
        if now - self._checked_at < _CHECK_EVERY:
            return False
        self._checked_at = now
        self.recall(before=now - RECALL_AFTER)
        for task_id, run in self._runs.items():
            if run.cancel:
                if now >= run.cancel.give_up_at:
                    self._blamed = task_id
                    return True
            elif run.source.order.timed and (timeout := quick(Job, run.job).timeout) and now - run.started >= timeout:
                self.cancel(task_id, "timeout", timeout_reason(timeout))
        return False

    def account_for_rest(self, stop: Stop, now: float) -> None:
        """Once the worker is gone: says how each run ended that was going on."""
        self.recall()
        self._cut_off += [(run, Result(id, "killed", run.started, now - run.started)) for id, run in self._runs.items()]
        # A blocked loop is interrupted by the signal inside the run that blocks it.
        blocker = next((result.task_id for _, result in self._cut_off if result.status == TERMINATED), None)
        for run, result in self._cut_off:
            self._report(run, stopped_result(result, *self._verdict(run, result.task_id, blocker, stop)))
        self._runs, self._cut_off = {}, []

    def _verdict(self, run: _Run, task_id: int, blocker: int | None, stop: Stop) -> tuple[str, str]:
        cancel = run.cancel
        if cancel and (cancel.noted or cancel.status != "timeout"):
            return cancel.status, cancel.reason
        if self._blamed is None:  # the worker died, or all of its runs were stopped alike
            crashed = stop.status == "failed" and len(self._cut_off) > 1
            return CRASHED if crashed else stop.status, stop.reason
        if task_id == (blocker or self._blamed):
            return ("timeout", cancel.reason) if cancel else ("failed", "it blocked the event loop that it shares")
        # Unless the run that blocked is known, it may be this one, and must not come back for ever.
        return "lost" if blocker else CRASHED, _BESIDE

    def news(self, now: float, *, stopping: bool) -> list[BatchNews]:
        if not stopping and now - self._shown_at >= _CHECK_EVERY:
            self._shown_at = now
            for task_id, run in self._runs.items():
                if now - run.started < SHOW_AFTER:
                    break
                run.view = run.view or LiveView()
                if view := run.view.update(task_id, run.started, run.capture, now):
                    self._news_of(run.source.batch).running.append(view)
        news, self._news = list(self._news.values()), {}
        return news
