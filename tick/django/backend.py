"""The backend for django.tasks. Each of Django's tasks is one of tick's actions, named by its module path."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

from django.apps import apps
from django.core import checks
from django.tasks import DEFAULT_TASK_QUEUE_NAME, TaskResult, TaskResultStatus, base, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from tick.config import options as task_options
from tick.django import results, running, test_mode
from tick.django.project import app
from tick.errors import Invalid

log = logging.getLogger("tick.django")

_DJANGOS_FIELDS = tuple(field.name for field in fields(base.Task))
_FOR_A_QUEUE = ("hosts", "group", "limit", "rate", "timeout", "retries", "retry_delay", "on_lost", "category")


class Task(base.Task):
    """Django's task, whose decorator also takes tick's options."""

    __slots__ = ()

    def __init__(self, **given: Any) -> None:
        super().__init__(**{name: given.pop(name) for name in _DJANGOS_FIELDS if name in given})
        register(self, given)


def register(task: base.Task, options: Mapping[str, Any]) -> None:
    """Makes an action of a task, unless it is one already, as those from `using()` are."""
    name = task.module_path
    if (known := results.TASKS.get(name)) and known.func is task.func:
        if options:
            raise InvalidTask(f"{name} is a task already; to give it a further schedule, use app.schedule()")
        return
    if "name" in options:
        raise InvalidTask(f"{name} is named by its module path, and takes no name; after a move, give renamed_from")
    values = {"priority": int(task.priority) or None, **options}
    if any(options.get(kind) for kind in task_options.SCHEDULES):
        values = task.get_backend().queue_options(task.queue_name) | values
    try:
        if known:  # Its module was reloaded.
            app.actions.pop(name, None)
            app.declarations.pop(name, None)
        app.task(name=name, **values)(running.action_for(task))
    except Invalid as error:
        raise InvalidTask(f"{name}: {error}") from None
    vars(app.actions[name])["parameters"] = running.CallParameters(task)
    results.TASKS[name] = task


def found_tasks() -> Iterator[base.Task]:
    for config in apps.get_app_configs():
        if module := sys.modules.get(f"{config.name}.tasks"):
            yield from (value for value in vars(module).values() if issubclass(type(value), base.Task))


def register_found_tasks() -> None:
    """A task that was declared for another backend can still be sent to this one, with `using(backend=...)`."""
    try:
        backends = task_backends.all()
    except InvalidTaskBackend:  # Django's own checks report this.
        return
    if any(isinstance(backend, Backend) for backend in backends):
        for task in found_tasks():
            register(task, {})


class Backend(BaseTaskBackend):
    task_class = Task
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    @cached_property
    def _queues(self) -> Mapping[str, Mapping[str, Any]]:
        return self.options.get("queues", {})  # type: ignore[no-any-return]

    def queue_options(self, queue: str) -> dict[str, Any]:
        """tick's options for the tasks of a queue. A limit or a rate is for the queue as a whole."""
        given = self._queues.get(queue, {})
        group = {"group": queue} if given.keys() & {"limit", "rate"} else {}
        return ({} if queue == DEFAULT_TASK_QUEUE_NAME else {"category": queue}) | group | dict(given)

    def enqueue(self, task: base.Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult:
        self.validate_task(task)
        register(task, {})
        name = task.module_path
        if name in app.late and not test_mode.is_on():
            log.error("the task %s is enqueued, but cannot run until the tasks.py of an installed app imports it", name)
        # The result shows what the task will receive, which is what is left of its arguments in JSON.
        args, kwargs = json.loads(json.dumps(normalize_json([args, kwargs])))
        call, own = results.Call(task, args, kwargs, timezone.now()), app.actions[name].options
        options = {key: value for key, value in self.queue_options(task.queue_name).items() if key not in own}
        at = task.run_after and task.run_after.astimezone()
        id = app.enqueue(name, results.params_of(call), at=at, priority=int(task.priority), **options)
        result = results.build(call, id, TaskResultStatus.READY)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        if result := results.read(str(result_id)):
            return result
        raise TaskResultDoesNotExist(result_id)

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        if not apps.is_installed("tick.django"):
            yield checks.Error("tick's backend needs its app.", 'Add "tick.django" to INSTALLED_APPS.', id="tick.E005")
        if problem := self._problem_in_options():
            hint = 'They look like {"queues": {"mail": {"limit": 4}}}. tick\'s settings go in TICK.'
            yield checks.Error(f"The OPTIONS of TASKS[{self.alias!r}] are wrong: {problem}", hint, id="tick.E006")

    def _problem_in_options(self) -> str | None:
        if unknown := self.options.keys() - {"queues"}:
            return f"there is no option {min(unknown)!r}"
        if not (isinstance(self._queues, Mapping) and all(isinstance(each, Mapping) for each in self._queues.values())):
            return "queues must map each name to a dictionary"
        for queue, given in self._queues.items():
            if self.queues and queue not in self.queues:
                return f"{queue!r} is not among QUEUES"
            if unknown := given.keys() - set(_FOR_A_QUEUE):
                return f"a queue takes {', '.join(_FOR_A_QUEUE)}, and not {min(unknown)!r}"
            try:
                task_options.check(task_options.clean(self.queue_options(queue)))
            except Invalid as error:
                return f"{queue}: {error}"
        return None
