"""The options of `model.Spec` as type checkers need to see them. A test keeps the two in step."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal, TypedDict

Duration = str | float | timedelta
Time = str | datetime | date
Names = str | Collection[str]


class Policy(TypedDict, total=False):
    """What any task can have."""

    timezone: str | None
    tz: str | None
    jitter: Duration | None
    missed: Literal["once", "all", "skip"] | None
    grace: Duration | None
    mode: Literal["auto", "paused", "disabled"] | None
    priority: int | None
    timeout: Duration | None
    retries: int | None
    retry_delay: Duration | None
    on_lost: Literal["retry", "skip"] | None
    lease: Duration | None
    hosts: Names | None
    user: str | None
    group: str | None
    limit: int | None
    rate: str | None
    concurrency: int | None
    unique_for: Duration | None
    alert_after: int | None
    warn_after: Duration | None
    plugin: str | None
    category: str | None
    description: str | None


class ScheduleOptions(Policy, total=False):
    """For `schedule` and `command`."""

    cron: str | None
    every: Duration | None
    every_seconds: Duration | None
    after: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None
    manual: bool | None
    starts: Time | None
    ends: Time | None
    after_finish: bool | None
    when: Callable[[], Any] | str | None
    renamed_from: Names | None


class TaskOptions(ScheduleOptions, total=False):
    """For the decorator."""

    name: str | None
    params: Mapping[str, Any] | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None


class ManyOptions(Policy, total=False):
    """For `enqueue_many`."""

    at: Time | None
    delay: Duration | None
    when: str | None
    connection: Any


class EnqueueOptions(ManyOptions, total=False):
    """For `enqueue` and `using`."""

    name: str | None
