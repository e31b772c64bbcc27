"""Runs one of Django's tasks as an action: its arguments, its context and its signals."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from tick.config.params import Parameters
from tick.django import results
from tick.django.project import app
from tick.errors import Later, Skip, Unfit
from tick.model import Status
from tick.store.task_history import Attempt
from tick.workers.current import current


class UnfitCall(Unfit, TypeError):
    """The task's function does not take these arguments."""


class CallParameters(Parameters):
    """Plain JSON that the function can be called with.

    So a bad call is refused when it is enqueued, and a worker of older code leaves a call that newer code enqueued.
    """

    def __init__(self, task: Task) -> None:
        super().__init__(task.module_path, lambda **params: None)
        self._task = task

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._task.func, follow_wrapped=False)

    def load(self, text: str | bytes | None, *, stored: bool = True) -> dict[str, Any]:
        params = super().load(text, stored=stored)
        try:
            call = results.call_of(self._task, params)
            self._signature.bind(*["context"] * self._task.takes_context, *call.args, **call.kwargs)
        except (AttributeError, TypeError, ValueError) as error:
            raise UnfitCall(f"params: {error}; the task is {self._task.name}{self._signature}", "params") from None
        return params


def action_for(task: Task) -> Callable[..., Any]:
    """A receiver that raises is logged by Django, and changes no run."""

    def run(**params: Any) -> Any:
        result = _started(task, params)
        sender = _sender(result.backend)
        task_started.send_robust(sender, task_result=result)
        try:
            value = _succeeded(result, _call(result))
        except BaseException as error:
            _ended_by(error, result)
            raise
        finally:
            task_finished.send_robust(sender, task_result=result)  # Its receivers read sys.exc_info().
        return value

    async def arun(**params: Any) -> Any:
        result = _started(task, params) if current().attempt == 1 else await sync_to_async(_started)(task, params)
        sender = _sender(result.backend)
        await task_started.asend_robust(sender, task_result=result)
        try:
            value = _succeeded(result, await _call(result))
        except BaseException as error:
            _ended_by(error, result)
            raise
        finally:
            await task_finished.asend_robust(sender, task_result=result)
        return value

    action = arun if inspect.iscoroutinefunction(task.func) else run
    action.__doc__, action.__module__ = task.func.__doc__, task.func.__module__
    return action


@cache
def _sender(alias: str) -> type:
    """A backend's class. One that has been taken out of the settings since the enqueue was tick's."""
    return import_string(settings.TASKS.get(alias, {}).get("BACKEND", "tick.django.Backend"))  # type: ignore[no-any-return]


def _started(task: Task, params: Mapping[str, Any]) -> TaskResult:
    run = current()
    this = Attempt(Status.RUNNING, app.settings.host, run.scheduled_for, timezone.now().astimezone())
    earlier: list[Attempt] = []
    if run.attempt > 1:
        found = results.history(run.task)
        earlier = [attempt for attempt in (found.attempts if found else ()) if attempt.status != Status.RUNNING]
        # Django counts attempts by their workers, and the first of them may have been pruned.
        earlier = ([this._replace(status=Status.SKIPPED)] * run.attempt + earlier)[1 - run.attempt :]
    return results.build(results.call_of(task, params), run.task, TaskResultStatus.RUNNING, [*earlier, this])


def _call(result: TaskResult) -> Any:
    context = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*context, *result.args, **result.kwargs)


def _succeeded(result: TaskResult, value: Any) -> Any:
    value = normalize_json(value)
    object.__setattr__(result, "_return_value", value)
    _set_status(result, TaskResultStatus.SUCCESSFUL)
    return value


def _ended_by(error: BaseException, result: TaskResult) -> None:
    """Django mails the admins about a FAILED result, so one that will be tried again is READY."""
    if isinstance(error, Later | Skip) or (isinstance(error, SystemExit) and not error.code):
        _set_status(result, TaskResultStatus.READY if isinstance(error, Later) else TaskResultStatus.SUCCESSFUL)
        return
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    result.errors.append(TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error))))
    _set_status(result, TaskResultStatus.READY if current().will_retry(error) else TaskResultStatus.FAILED)


def _set_status(result: TaskResult, status: TaskResultStatus) -> None:
    object.__setattr__(result, "status", status)
    object.__setattr__(result, "finished_at", timezone.now() if result.is_finished else None)
