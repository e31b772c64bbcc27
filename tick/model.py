"""The records that every layer shares. They hold data and no rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

NAME_LIMIT = 191
PARAMS_LIMIT = 1024 * 1024
EVERY_HOST = "*"

Values = dict[str, Any]
"""Options of a task by name, holding only those that someone gave."""

Changes = dict[str, Any]
"""New values for a task's row, by column."""


class Status(StrEnum):
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    LOST = "lost"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"


FAILURES = frozenset({Status.FAILED, Status.TIMEOUT, Status.LOST})


class Hold(StrEnum):
    """Why ticks pass over a task, whatever its mode."""

    INVALID = "invalid"
    WAITING = "waiting"  # for the tasks that it comes after
    TEMPLATE = "template"  # each host runs a copy
    GIVEN_UP = "given_up"
    RETIRED = "retired"
    FAILED = "failed"  # a one-off that failed for good
    SET_ASIDE = "set_aside"  # the database refuses to save the end of its run
    ENDED = "ended"  # its schedule has no more slots
    MANUAL = "manual"  # it has no schedule, and runs only by hand
    REMOVED = "removed"  # during a run; the row goes when that ends


quick = tuple.__new__
"""`quick(Record, values)` is `Record(*values)` at a third of the cost, for the loops that every run goes through."""


def _option(kind: str, help: str, default: Any = None, *, choices: tuple[str, ...] = (), column: str = "") -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "choices": choices, "column": column})


@dataclass(frozen=True, slots=True)
class Spec:
    """Every option of a task, declared once. Durations are in seconds.

    An option with a `column` is one that SQL needs to see; the others share a JSON column.
    """

    name: str = _option("name", "Unique name of the task.", "", column="name")
    action: str = _option("name", "The registered action to run.", "", column="action")
    params: Mapping[str, Any] | None = _option("params", "Keyword arguments, as a JSON object.", column="params")

    cron: str | None = _option("cron", "Cron expression, such as '0 3 * * *'.", column="cron")
    every: int | None = _option("interval", "Interval, such as 5m.", column="every_seconds")
    at: datetime | None = _option("time", "Run once at this time, or 'now'.")
    after: tuple[str, ...] = _option("names", "Run when these tasks have succeeded.", (), column="after_tasks")
    manual: bool = _option("flag", "Have no schedule, and run only by hand.", False)
    starts: str | None = _option("time", "No slot before this time. An interval counts from it.")
    ends: str | None = _option("time", "No slot after this time.")
    timezone: str | None = _option("zone", "Time zone, such as Europe/Paris.", column="timezone")
    after_finish: bool = _option("flag", "Count the interval from the end of the last run.", False)
    jitter: float = _option("duration", "Start later by a fixed amount between zero and this.", 0.0)
    missed: str = _option("choice", "What becomes of missed slots.", "once", choices=("once", "all", "skip"))
    grace: float = _option("duration", "How late a slot may start when missed slots are skipped.", 600.0)

    mode: str = _option(
        "choice",
        "A paused task runs only by hand, a disabled one never.",
        "auto",
        choices=("auto", "paused", "disabled"),
        column="mode",
    )
    priority: int = _option("priority", "From -100 to 100; higher goes first.", 0, column="priority")
    timeout: float | None = _option("limit", "Stop a run that takes longer than this.")
    retries: int = _option("count", "Further attempts after a failure or timeout.", 0)
    retry_delay: float = _option("duration", "Wait before the first retry; it doubles each time.", 10.0)
    on_lost: str = _option("choice", "What follows a run cut off by a crash.", "retry", choices=("retry", "skip"))
    lease: float | None = _option("lease", "How long a silent tick keeps its claim.")
    when: str | None = _option("text", "Shell line; the slot is skipped unless it exits with 0.")

    hosts: tuple[str, ...] = _option("hosts", "Run on one of these hosts, or '*' for each host.", (), column="hosts")
    user: str | None = _option("name", "The system user that a command runs as.", column="run_as")
    group: str | None = _option("group", "Name of a group whose runs are limited.", column="limit_group")
    limit: int = _option("positive", "Most runs of the group at once, across all hosts.", 1)
    rate: str | None = _option("rate", "Most starts of the group, or else the action, across all hosts, such as 600/m.")
    concurrency: int | None = _option("positive", "Most runs of the action at once on one host.")
    unique_for: float | None = _option("limit", "For this long, enqueueing the same name again does nothing.")

    alert_after: int = _option("positive", "Alert after this many failures in a row.", 1)
    warn_after: float | None = _option("limit", "Report a run as overlong after this.")

    plugin: str | None = _option("name", "The plugin that the task belongs to.", column="plugin")
    category: str | None = _option("name", "A label to filter by.", column="category")
    description: str | None = _option("text", "What the task is for.", column="description")

    @property
    def one_off(self) -> bool:
        return self.cron is None and self.every is None and not (self.after or self.manual)


class Task(NamedTuple):
    """A row of tick_task, as stored. Anyone may have written it: `options.values_of` validates it."""

    id: int
    name: str
    action: str
    params: str | None
    cron: str | None
    every_seconds: int | None
    after_tasks: str | None
    timezone: str | None
    mode: str
    priority: int
    hosts: str | None
    run_as: str | None
    limit_group: str | None
    options: str | None
    plugin: str | None
    category: str | None
    description: str | None
    owner: str | None
    declared: str | None
    parent: str | None
    hold: str | None
    problem: str | None
    next_run_at: datetime | None
    slot_at: datetime | None
    held_since: datetime | None
    attempts: int
    retried: int
    losses: int | None
    woken: int
    moved: int
    cancelled: int
    run_count: int
    fail_count: int
    streak: int
    last_status: str | None
    last_run_at: datetime | None
    last_success_at: datetime | None
    last_error: str | None
    slot_local: str | None  # the next slot on the clocks of the task's zone
    last_slot_at: datetime | None  # the slot of the latest success
    recent: int | None  # a bit for each of the latest final outcomes, the newest lowest, set for a failure
    checkpoints: str | None  # JSON object of what runs have saved, by slot
    completed: int | None  # set by the run itself, in its own transaction
    retry_of: int | None  # the run that an operator asked to have run again
    operator: str | None  # who asked
    # What a claim writes comes last, where `store/claims.py` appends it.
    version: int
    token: str | None
    claim: int | None
    claimed_at: datetime | None
    by_hand: str | None

    @property
    def one_off(self) -> bool:
        return self.cron is None and self.every_seconds is None and self.after_tasks is None

    @property
    def attempt(self) -> int:
        """The number of the run that it is claimed for."""
        return 1 if self.by_hand else self.attempts + 1

    @property
    def slot(self) -> datetime | None:
        """The scheduled time that is next to run. It is stored apart only while `next_run_at` differs from it."""
        return self.slot_at or self.next_run_at


class Run(NamedTuple):
    """A row of tick_run."""

    id: int | None
    task: str
    task_id: int | None
    claim: int | None
    token: str | None
    action: str
    params: str | None
    options: str | None  # only of a one-off, so that it can be retried when its row is gone
    status: str
    trigger: str
    host: str
    attempt: int
    scheduled_for: datetime
    started_at: datetime
    duration: float | None
    merged: int
    passed: int
    retry_at: datetime | None
    output: str | None
    error: str | None
    result: str | None
    retry_of: int | None = None  # the run that an operator asked to have run again
    operator: str | None = None  # who started it by hand
    progress: str | None = None  # JSON object with done, total and message


class Slot(NamedTuple):
    """What a claim is for."""

    scheduled_for: datetime
    merged: int = 0  # earlier slots that this one stands for
    extra: bool = False  # woken or started by hand: the task's own slot is still to come
    too_late: bool = False


class Owner(NamedTuple):
    """Who holds a claim."""

    token: str
    host: str
    trigger: str


class Claim(NamedTuple):
    task: Task
    spec: Spec
    slot: Slot


class Outcome(NamedTuple):
    status: str
    started_at: datetime
    duration: float = 0.0
    error: str | None = None
    output: str | None = None
    result: str | None = None
    later: float | None = None  # the task asked to run again after this many seconds
    final: bool = False  # the failure must not be retried
    progress: str | None = None
    crashed_among: int = 0  # lost in a crash that any of this many runs, itself included, may have caused


class AppSource(NamedTuple):
    """How a new process comes by the same app: it calls `loader(**arguments)`, which returns the `Tick`."""

    loader: str  # module:function
    arguments: Mapping[str, Any]  # JSON
    environ: Mapping[str, str]  # as they were before the app was imported
    path: Sequence[str]  # sys.path, likewise
    folder: str | None = None  # the current directory, likewise


class Host(NamedTuple):
    """The latest tick of one app on one host by one trigger."""

    host: str
    app: str
    trigger: str
    last_tick_at: datetime
    gap: float | None = None  # seconds since the tick before
    behind_since: datetime | None = None  # ticks have been leaving due work for want of a worker since then
    unknown: str | None = None  # JSON list of due actions that it could not run


@dataclass(frozen=True, slots=True)
class TaskFilter:
    search: str | None = None
    state: str | None = None  # one of TASK_STATES; by default, all but retired tasks
    plugin: str | None = None
    category: str | None = None
    action: str | None = None
    error: str | None = None  # exactly this last error; empty for none
    names: Sequence[str] | None = None
    since: datetime | None = None  # when it failed for good, or else when it last ran
    until: datetime | None = None


TASK_STATES = ("attention", "running", "recurring", "one-off", "failed", "failing", "paused", "disabled", "retired")
ANY_FAILURE = "failures"
"""As the status of a `RunFilter`, it stands for all of `FAILURES`."""


@dataclass(frozen=True, slots=True)
class RunFilter:
    task: str | None = None
    status: str | None = None
    host: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    before: int | None = None  # only runs that are older than the run with this id
    after: int | None = None  # only runs that are newer than that one, the nearest first
    action: str | None = None
    trigger: str | None = None
    search: str | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why not everything is fine."""

    kind: str
    subject: str
    message: str
    serious: bool = True  # otherwise a warning, which leaves the verdict healthy
    task: str | None = None


@dataclass(slots=True)
class Report:
    """What one tick did."""

    counts: dict[str, int] = field(default_factory=dict)
    failures: list[Run] = field(default_factory=list)  # the first hundred runs that failed and will not be retried
    failed: int = 0  # how many there were in all
    retried: int = 0  # further failures, which are or will be followed by another attempt
    problems: list[str] = field(default_factory=list)
    paused: bool = False
    duration: float = 0.0

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def ok(self) -> bool:
        return not self.failures and not self.problems


@dataclass
class Synced:
    """What writing declarations changed, by task name."""

    registered: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
