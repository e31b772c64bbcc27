"""Reads the due tasks that this tick may take, and says what each of them needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from tick.config import options
from tick.engine.batches import Kind, Needs
from tick.engine.timings import Timings, function_name
from tick.errors import Invalid
from tick.model import Task, Values
from tick.registry import BUILT_IN
from tick.schedule import rates
from tick.store import due
from tick.store.due import Candidate, ClaimFilter, LaneQuery
from tick.store.lanes import RECURRING_LANES
from tick.tasks.context import Context
from tick.tasks.placement import own_user, rate_name
from tick.workers.messages import clock

Offer = tuple[int, int, Needs]
"""A task's id, the size of its parameters, and its needs: what `batches.plan` takes."""

MOST_PASSED_OVER = 2000
"""Beyond this many rows of one action that are not for this tick, it leaves the whole action alone."""

_MOST_CACHED = 20_000
_SLOW_SCAN = 0.01
_LARGE_CLAIM = 500
_POSITION_LASTS = 1.0


@dataclass
class Blocked:
    """What cannot be claimed just now, and is left out so that the tasks behind it can be seen."""

    actions: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    ids: set[int] = field(default_factory=set)

    def add(self, all_needs: Iterable[Needs]) -> bool:
        """True if any of them is new."""
        before = len(self.actions) + len(self.groups)
        for needs in all_needs:
            if needs.kind.group:
                self.groups.add(needs.kind.group)
            else:
                self.actions.add(needs.function)
        return len(self.actions) + len(self.groups) > before


class _Bookmark(NamedTuple):
    """Where the first row behind a blocked backlog was. Finding it took a walk through all of that backlog."""

    actions: frozenset[str]
    groups: frozenset[str]
    time: datetime
    expires: float


class _Position(NamedTuple):
    """How far a lane's backlog has been claimed. Reading on from there saves a walk over the rows that are gone."""

    time: datetime
    id: int
    expires: float  # rows before it may come free again, so the lane is read from its head now and then


class Candidates:
    def __init__(self, context: Context, timings: Timings) -> None:
        self._context, self._timings = context, timings
        self.filter = ClaimFilter(context.settings.host, own_user(), context.settings.allow_commands)
        self.unknown_actions: set[str] = set()
        self._passed_over: dict[str, int] = {}
        self._values: dict[tuple[str, str | None, str | None], Values | None] = {}
        self._needs: dict[tuple[object, ...], Needs | None] = {}
        self._bookmarks: dict[int, _Bookmark] = {}
        self._positions: dict[int, _Position] = {}
        self._last_read: dict[int, list[Candidate]] = {}

    def pass_over(self, action: str, task_id: int) -> None:
        """Leaves a task to other ticks."""
        self.filter.skip_ids.add(task_id)
        self._passed_over[action] = self._passed_over.get(action, 0) + 1
        if self._passed_over[action] >= MOST_PASSED_OVER:
            self.filter.skip_actions.add(action)

    def filter_without(self, blocked: Blocked, *, recurring: bool) -> ClaimFilter:
        actions = blocked.actions.difference(BUILT_IN) if recurring else blocked.actions
        base = self.filter
        return replace(
            base,
            skip_actions=base.skip_actions | actions,
            skip_groups=blocked.groups,
            skip_ids=base.skip_ids | blocked.ids,
        )

    def read(self, lanes: Sequence[int], now: datetime, blocked: Blocked, limit: int) -> tuple[list[Offer], bool]:
        """The first due tasks, and whether more may follow them."""
        self._needs.clear()  # their timings have moved on
        self._positions = {lane: each for lane, each in self._positions.items() if clock() < each.expires}
        queries = [self._query(lane, now, blocked) for lane in lanes]
        found = due.candidates(self._context.db, queries, now, limit) if queries else {}
        offers = []
        for lane, candidates in found.items():
            offers += self.offers(candidates, recurring=lane in RECURRING_LANES)
        self._last_read = {} if blocked.actions or blocked.groups else found
        full, resumed = sum(map(len, found.values())) == limit, bool(self._positions)
        if not full:
            self._positions.clear()
        return offers, full or resumed

    def note_claimed(self, won: Mapping[int, Task]) -> None:
        """Takes in which of the last candidates were claimed."""
        for lane, candidates in self._last_read.items():
            leading = list(takewhile(won.__contains__, map(attrgetter("id"), candidates)))
            if len(leading) >= _LARGE_CLAIM and (last := won[leading[-1]]).next_run_at:
                expires = self._positions[lane].expires if lane in self._positions else clock() + _POSITION_LASTS
                self._positions[lane] = _Position(last.next_run_at, last.id, expires)

    @property
    def draining(self) -> dict[int, datetime]:
        """The lanes that are in the middle of a backlog, each with a time at which a task is due there."""
        return {lane: position.time for lane, position in self._positions.items()}

    def needs(self) -> list[Needs]:
        """Those of all that was offered since the last read."""
        return list(filter(None, self._needs.values()))

    def _query(self, lane: int, now: datetime, blocked: Blocked) -> LaneQuery:
        wanted = self.filter_without(blocked, recurring=lane in RECURRING_LANES)
        if not (blocked.actions or blocked.groups):
            position = self._positions.get(lane)
            return LaneQuery(lane, wanted, position and (position.time, position.id))
        mark = self._bookmarks.get(lane)
        if not (mark and clock() < mark.expires and mark.actions <= blocked.actions and mark.groups <= blocked.groups):
            began = clock()
            # A row is due from when it was written, which can be a moment before it is committed.
            time = due.first_due_time(self._context.db, lane, now, wanted) or now - timedelta(seconds=1)
            took = clock() - began
            expires = clock() + (max(1.0, 20 * took) if took > _SLOW_SCAN else 0)
            mark = self._bookmarks[lane] = _Bookmark(
                frozenset(blocked.actions), frozenset(blocked.groups), time, expires
            )
        return LaneQuery(lane, wanted, (mark.time, 0))

    def offers(self, candidates: Iterable[Candidate], *, recurring: bool, alone: bool = False) -> list[Offer]:
        offers: list[Offer] = []
        known = self._needs
        for id, action, text, group, size in candidates:
            key = action, text, group, recurring and (action not in BUILT_IN or -id), alone
            if (needs := known.get(key)) is None:
                needs = known[key] = self._new_needs(id, action, text, group, recurring, alone)
            if needs:
                offers.append((id, size, needs))
            elif action not in self.unknown_actions:
                self.pass_over(action, id)
        return offers

    def _new_needs(
        self, id: int, action: str, text: str | None, group: str | None, recurring: bool, alone: bool
    ) -> Needs | None:
        if (key := (action, text, group)) not in self._values:
            if len(self._values) >= _MOST_CACHED:
                self._values.clear()
            self._values[key] = self._values_of(action, text, group)
        if (values := self._values[key]) is None:
            return None
        function, concurrency, rate = (
            function_name(action, id, recurring),
            values.get("concurrency"),
            values.get("rate"),
        )
        known, group = self._context.registry.actions.get(action), values.get("group")
        shared = function if concurrency and known and known.is_async and not alone else None
        counted_as = rate and rate_name(known.name if known else action, group)
        kind = Kind(recurring, values.get("lease"), group, counted_as, shared, alone or values.get("on_lost") == "skip")
        (seconds, output), measured = self._timings.of(function)
        limit, spacing = values.get("limit", 1), rates.spacing(rate) if rate else 0.0
        return Needs(
            function, kind, concurrency or self._context.settings.workers, seconds, measured, output, limit, spacing
        )

    def _values_of(self, action: str, text: str | None, group: str | None) -> Values | None:
        """The options that matter before a claim. None if the task is not for this host."""
        context = self._context
        try:
            if not context.knows(action) and options.parse_option("action", action) == action:
                self.unknown_actions.add(action)
                self.filter.skip_actions.add(action)
                return None
            values: Mapping[str, object] = context.registry.defaults(action)
            if text or group:
                values = {**values, **options.load_values(text), **(options.clean({"group": group}) if group else {})}
        except Invalid:
            return {}  # it is set aside once it is claimed
        return None if values.get("when") and not context.settings.allow_commands else dict(values)
