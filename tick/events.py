"""What observers are told. Subscribe to `Event` itself to hear everything."""

from dataclasses import dataclass
from datetime import datetime

from tick.model import Report, Run


@dataclass(frozen=True)
class Event:
    host: str


@dataclass(frozen=True)
class TickStarted(Event):
    trigger: str


@dataclass(frozen=True)
class TickStopped(Event):
    report: Report


@dataclass(frozen=True)
class RunStarted(Event):
    task: str
    scheduled_for: datetime
    attempt: int


@dataclass(frozen=True)
class RunFinished(Event):
    run: Run


@dataclass(frozen=True)
class TaskRegistered(Event):
    task: str


@dataclass(frozen=True)
class TaskRetired(Event):
    task: str
