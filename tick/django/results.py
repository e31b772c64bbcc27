"""Turns tick's rows into Django's task results, and a call of a task into a row's parameters."""

import builtins
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.tasks import base
from django.tasks.base import Task, TaskError, TaskResultStatus
from django.utils import timezone

from tick.django.project import app
from tick.model import NAME_LIMIT, Hold, Status
from tick.store import task_history
from tick.store.task_history import Attempt

TASKS: dict[str, Task] = {}
"""Every task that was found, as it was declared, by its module path."""

CALL = "django.tasks"
"""Keyword arguments are a row's parameters. All else about the call is under this key, which no keyword can be."""

_FOR_AN_OPERATOR = (Hold.FAILED, Hold.GIVEN_UP, Hold.SET_ASIDE, Hold.INVALID)
_CHANGEABLE = ("priority", "queue_name", "backend")
_WITHOUT_EXCEPTION = {Status.TIMEOUT: "builtins.TimeoutError", Status.LOST: "tick.errors.ClaimLost"}


class TaskResult(base.TaskResult):
    __slots__ = ()

    @property
    def return_value(self) -> Any:
        value = super().return_value
        if isinstance(value, dict) and value.get("too_large") is True and "bytes" in value:
            raise ValueError(f"the return value was too large to keep ({value['bytes']:,} bytes); return an id instead")
        return value


class Call(NamedTuple):
    task: Task
    args: list[Any]
    kwargs: dict[str, Any]
    enqueued_at: datetime | None


def params_of(call: Call) -> dict[str, Any]:
    task, declared = call.task, TASKS[call.task.module_path]
    changes = {name: getattr(task, name) for name in _CHANGEABLE if getattr(task, name) != getattr(declared, name)}
    times = {"enqueued_at": call.enqueued_at, "run_after": task.run_after}
    texts = {name: time.astimezone(UTC).isoformat() for name, time in times.items() if time}
    return {**call.kwargs, CALL: {"args": call.args, **texts, **changes}}


def call_of(declared: Task, params: Mapping[str, Any]) -> Call:
    """The reverse. A row that a schedule or an operator made has keyword arguments alone."""
    kwargs = dict(params)
    call = kwargs.pop(CALL, None) or {}
    changes = {name: call[name] for name in _CHANGEABLE if name in call}
    changes |= {"run_after": _parsed(call["run_after"])} if "run_after" in call else {}
    task = declared
    if changes:  # `using()` would refuse a queue that has been taken out of the settings since.
        task = object.__new__(type(declared))
        for field in fields(declared):
            object.__setattr__(task, field.name, changes.get(field.name, getattr(declared, field.name)))
    return Call(task, call.get("args", []), kwargs, _parsed(call["enqueued_at"]) if "enqueued_at" in call else None)


def _parsed(text: str) -> datetime:
    return as_django_time(datetime.fromisoformat(text))


def as_django_time(time: datetime) -> datetime:
    return time.astimezone(UTC) if settings.USE_TZ else timezone.make_naive(time)


def build(call: Call, id: str, status: TaskResultStatus, attempts: Sequence[Attempt] = ()) -> TaskResult:
    last = attempts[-1] if attempts else None
    finished_at = None
    if last and status in (TaskResultStatus.SUCCESSFUL, TaskResultStatus.FAILED):
        finished_at = as_django_time(last.started_at + timedelta(seconds=last.duration or 0))
    result = TaskResult(
        task=call.task,
        id=id,
        status=status,
        enqueued_at=call.enqueued_at or (last and as_django_time(last.scheduled_for)),
        started_at=last and as_django_time(attempts[0].started_at),
        last_attempted_at=last and as_django_time(last.started_at),
        finished_at=finished_at,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.task.backend,
        errors=[_error(each) for each in attempts if each.status not in (Status.OK, Status.RUNNING, Status.SKIPPED)],
        worker_ids=[attempt.host for attempt in attempts],
    )
    if last and last.result and status == TaskResultStatus.SUCCESSFUL:
        object.__setattr__(result, "_return_value", json.loads(last.result))
    return result


def _error(attempt: Attempt) -> TaskError:
    """History keeps a line with the exception's name and then its traceback, which ends with the name in full."""
    summary, _, traceback = (attempt.error or attempt.status).partition("\n\n")
    name = re.escape(summary.partition(":")[0])
    if attempt.status != Status.FAILED:
        path = _WITHOUT_EXCEPTION.get(Status(attempt.status), "tick.errors.RunFailed")
    elif paths := re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*{name})(?::|$)", traceback, re.M):
        path = paths[-1] if "." in paths[-1] else f"{'builtins' if hasattr(builtins, paths[-1]) else '__main__'}.{name}"
    else:
        path = "builtins.TypeError" if name == "params" else "tick.errors.Fail"
    return TaskError(
        exception_class_path=path, traceback=traceback if "Traceback" in traceback else attempt.error or ""
    )


def history(name: str) -> task_history.History | None:
    """It is read on Django's connection, which sees a task whose transaction is still open."""
    context = app.open()
    return task_history.read(context.db, None if context.inline else app._default_connection(), name)


def read(name: str) -> TaskResult | None:
    found = history(name) if name.isprintable() and len(name) <= NAME_LIMIT else None
    if not found or not (declared := TASKS.get(app.action_name(found.action))):
        return None
    return build(call_of(declared, json.loads(found.params or "{}")), name, _status(found), found.attempts)


def _status(found: task_history.History) -> TaskResultStatus:
    last = found.attempts[-1] if found.attempts else None
    if last and last.status == Status.RUNNING:
        return TaskResultStatus.RUNNING
    if found.hold in _FOR_AN_OPERATOR:
        return TaskResultStatus.FAILED
    if not last or found.waiting:
        return TaskResultStatus.READY
    done = last.status == Status.OK or (last.status == Status.SKIPPED and not last.retry_at)
    return TaskResultStatus.SUCCESSFUL if done else TaskResultStatus.FAILED
