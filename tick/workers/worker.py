"""A worker process. It gets the app, and then runs batches of jobs until its guardian sends None."""

import marshal
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tick.errors import TickError
from tick.model import quick
from tick.registry import Registry
from tick.store.database import Database
from tick.workers import process_groups, results, streams
from tick.workers.channel import Channel
from tick.workers.current import Surroundings
from tick.workers.isolation import Baseline
from tick.workers.messages import STATUS, TERMINATED, Job, Message, Order
from tick.workers.perform import Calls, Performer
from tick.workers.results import Stopped

LoadApp = Callable[[], tuple[Registry, Database, Calls]]

_forked = False


class Pipes(NamedTuple):
    """A worker's ends of the pipes to its guardian."""

    channel: Channel
    output: int
    tickets: int  # a byte for each job that it may start; the guardian takes jobs back by reading them first
    lifeline: int
    boundary: bytes  # written to the output after each run


def serve(pipes: Pipes, load_app: LoadApp) -> None:
    _detach_from_guardian(pipes)
    with suppress(Stopped):
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            registry, db, calls = load_app()
        except (Exception, SystemExit) as error:
            pipes.channel.send(("broken", 0, str(error) if isinstance(error, TickError) else results.error_text(error)))
            return
        _Worker(pipes, registry, db, calls).serve()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a stop now would only garble the app's exit handlers


def _detach_from_guardian(pipes: Pipes) -> None:
    os.setpgid(0, 0)
    process_groups.tie_to(pipes.lifeline)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, _stop)
    os.register_at_fork(after_in_child=_in_child_of_task)
    streams.redirect(pipes.output)


def _in_child_of_task() -> None:
    global _forked
    _forked = True
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # so that multiprocessing can terminate it


def _stop(number: int, _: object) -> None:
    signal.signal(number, lambda *_: None)  # cleaning up gets its time; KILL follows
    raise Stopped


class _Worker:
    def __init__(self, pipes: Pipes, registry: Registry, db: Database, calls: Calls) -> None:
        self._pipes, self._channel = pipes, pipes.channel
        modules = (getattr(action.function, "__module__", None) for action in registry.actions.values())
        streams.show_own_info({module.partition(".")[0] for module in set(modules) if module})
        self._baseline = self._new_baseline()
        around = Surroundings(registry, db, lambda task_id, text: self._channel.send(("progress", task_id, text)))
        self._performer = Performer(around, calls, self._renew_baseline)

    def _new_baseline(self) -> Baseline:
        signal.signal(signal.SIGTERM, _stop)  # the app may have set its own, but runs are stopped by this one
        return Baseline(self._pipes.output)

    def _renew_baseline(self) -> None:
        self._baseline.close()
        self._baseline = self._new_baseline()

    def _is_sound(self) -> bool:
        return self._baseline.is_sound() and not self._performer.has_strays

    def _clean_up(self) -> bool:
        """Ends a run's output and undoes its changes. False if this worker must make way for a new one."""
        return self._baseline.restore() and not self._performer.has_strays

    def serve(self) -> None:
        self._clean_up()
        os.write(self._pipes.output, self._pipes.boundary)
        self._channel.send(("ready", 0, time.process_time()))
        try:
            while not self._channel.ended:
                messages = self._channel.receive()
                while messages:
                    if not self._obey(messages):
                        return
        finally:
            self._performer.close()

    def _obey(self, messages: list[Message | None]) -> bool:
        """Takes at least one message off the list. False once it is time to exit."""
        match messages[0]:
            case None:
                return False
            case ("batch", order, jobs):
                del messages[0]
                return self._run_in_turn(Order(*order), marshal.loads(jobs))
            case ("share", *_):
                from tick.workers.shared_loop import SharedLoop

                return SharedLoop(self._channel, self._performer, self._is_sound, self._clean_up).serve(messages)
        del messages[0]  # a cancel for a run that has ended by itself
        return True

    def _run_in_turn(self, order: Order, jobs: list[Message]) -> bool:
        channel, (_, output, tickets, _, boundary) = self._channel, self._pipes
        performer = self._performer
        for job in jobs:
            try:
                os.read(tickets, 1)
            except BlockingIOError:
                break
            result = performer.perform(quick(Job, job), order)
            if _forked:  # the task forked, and this is its child
                os._exit(0)
            usable = self._baseline.restore() and not performer.has_strays
            os.write(output, boundary)
            if result[STATUS] == TERMINATED or not usable:
                channel.send(("leaving", 0, None))
                channel.send(result)
                return False
            channel.send(result)
        channel.send(("idle", 0, None))
        return True
