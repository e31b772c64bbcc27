"""Planning batches, which needs no database and no process."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tick.engine.batches import BATCH_BYTES, BATCH_SECONDS, MOST_IN_BATCH, Kind, Needs, Places, demand, plan
from tick.engine.limits import allowed_starts

QUICK, SLOW = 0.00002, 5.0


def needs(function="f", seconds=QUICK, concurrency=8, measured=True, **kind):
    return Needs(function, Kind(**kind), concurrency, seconds, measured)


def places(workers=1, room=8, **more):
    return Places(list(range(workers)), room, room, **{"claims": 10**6, "size": 10**9} | more)


def offers(*all_needs, size=0):
    return [(id, size, each) for id, each in enumerate(all_needs)]


def ids(planned):
    return [batch.ids for batch in planned.batches]


def test_quick_tasks_of_any_number_of_functions_share_one_batch():
    functions = [needs(f"f{number}") for number in range(500)]
    assert ids(plan(offers(*functions * 2), places(workers=8))) == [list(range(1000))]


def test_slow_tasks_are_spread_and_nothing_is_put_behind_one():
    slow, quick = needs("slow", SLOW), needs("quick")
    planned = plan(offers(quick, slow, slow, quick, slow, quick), places(workers=3))
    assert ids(planned) == [[0, 1], [2], [3, 4]] and planned.waiting == {quick: 1}


def test_a_batch_is_capped_in_time_count_and_bytes():
    for each, size, expected in (
        (needs(seconds=BATCH_SECONDS / 4.5), 0, 5),
        (needs(), 0, MOST_IN_BATCH),
        (needs(), BATCH_BYTES // 2, 2),
    ):
        assert len(plan(offers(*[each] * 5000, size=size), places()).batches[0].ids) == expected


def test_at_most_once_tasks_are_claimed_only_for_a_free_worker():
    once = needs(unqueued=True)
    planned = plan(offers(*[once] * 5), places(workers=2))
    assert ids(planned) == [[0], [1]] and planned.waiting == {once: 3}


def test_a_full_function_group_or_rate_blocks_its_own_tasks_and_no_others():
    full, grouped, rated, other = needs("full"), needs("g", group="g"), needs("r", rate="r"), needs("other")
    free = places(workers=4, taken=Counter(full=8), groups={"g": 0}, starts={"r": 2})
    planned = plan(offers(full, grouped, rated, rated, rated, other), free)
    assert ids(planned) == [[2, 3], [5]] and planned.blocked == {full: 1, grouped: 1, rated: 1}


def test_one_offs_keep_to_their_share_of_workers_and_recurring_tasks_to_theirs():
    free = Places([0, 1], for_recurring=8, for_one_offs=0, claims=100, size=10**6)
    assert ids(plan(offers(needs(recurring=True), needs()), free)) == [[0]]


def test_one_offs_that_fill_a_tick_do_not_shut_out_recurring_tasks():
    assert ids(plan(offers(needs(recurring=True), needs()), places(workers=2, claims=0, size=0))) == [[0]]


def test_async_functions_share_a_worker_and_only_quick_ones_are_claimed_ahead():
    slow, quick = needs("a", SLOW, 100, shared="a"), needs("b", 0.1, 100, shared="b")
    planned = plan(offers(*[slow] * 500, *[quick] * 500), places(workers=2, taken=Counter(a=40)))
    assert [(batch.worker, batch.width, len(batch.ids)) for batch in planned.batches] == [(1, 60, 60), (1, 100, 250)]


def test_workers_are_started_only_for_work_that_outlasts_their_start():
    def wanted(each, count):
        free = places(workers=0)
        return demand(plan(offers(*[each] * count), free), free, start_up=1.0)

    assert wanted(needs(seconds=0.05), 8) == (8, 0)
    assert wanted(needs(seconds=SLOW, measured=False), 8) == (8, 0)
    assert wanted(needs(seconds=SLOW), 3) == (3, 3)
    assert wanted(needs(seconds=SLOW, concurrency=2), 100) == (2, 2)
    assert wanted(needs(seconds=SLOW, shared="f"), 100) == (1, 1)


KINDS = st.builds(
    dict,
    recurring=st.booleans(),
    group=st.sampled_from([None, "g"]),
    rate=st.sampled_from([None, "r"]),
    unqueued=st.booleans(),
)
NEEDS = st.tuples(st.sampled_from("abc"), st.sampled_from([QUICK, 0.02, SLOW]), KINDS)


@given(
    st.lists(NEEDS, min_size=1, max_size=5),
    st.lists(st.integers(0, 4), max_size=60),
    st.integers(0, 6),
    st.integers(0, 3),
)
def test_no_plan_passes_a_limit_or_loses_a_candidate(kinds, picks, workers, free):
    pool = [needs(name, seconds, 2, shared=name if name == "c" else None, **kind) for name, seconds, kind in kinds]
    offered = offers(*(pool[pick % len(pool)] for pick in picks))
    planned = plan(offered, places(workers, groups={"g": free}, starts={"r": free}))
    given_out = [id for batch in planned.batches for id in batch.ids]
    assert len(set(given_out)) == len(given_out) == len(offered) - sum((planned.waiting | planned.blocked).values())
    assert all(offered[id][2].kind == batch.kind for batch in planned.batches for id in batch.ids)
    serial = [batch for batch in planned.batches if not batch.kind.shared]
    assert len({batch.worker for batch in serial}) == len(serial) <= workers
    assert max(Counter(name for batch in serial for name in batch.functions).values(), default=0) <= 2
    assert sum(bool(batch.kind.group) for batch in planned.batches) <= free
    assert sum(len(batch.ids) for batch in planned.batches if batch.kind.rate) <= free


def test_a_rate_makes_up_for_a_late_look_but_saves_nothing_up_while_unused():
    second = 1_000_000
    assert allowed_starts(10 * second, 10 * second - 1, 0.1)[0] == 0
    assert allowed_starts(10 * second, 10 * second + 50_000, 0.01) == (6, 10 * second)
    assert allowed_starts(10 * second, 500 * second, 0.01) == (1, 500 * second)
    assert allowed_starts(90_000 * second, 10 * second, 0.1)[0] == 1  # the rate was 1/d until now
