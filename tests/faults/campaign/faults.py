"""The faults. Each does its harm, undoes what can be undone, and says whether it found anything to hit."""

import contextlib
import os
import signal
import threading
import time

from tests.faults.campaign.fleet import LEASE, wrong_clock

_PAST_RECOVERY = LEASE + 4 + 3  # the lease, the grace, and time for another tick to look
_restarting = threading.Lock()


def _pick(random, candidates):
    """Waits a little for a victim, since the fault before may have taken the last."""
    give_up = time.monotonic() + 5
    while not (found := candidates()) and time.monotonic() < give_up:
        time.sleep(0.02)
    return random.choice(found) if found else None


def _working_tick(fleet, random):
    return _pick(random, lambda: [tick for tick in fleet.awake() if tick.workers()])


def _worker(fleet, random):
    return _pick(random, lambda: [worker for tick in fleet.awake() for worker in tick.workers()])


def _signal(pid, number, undo_after=None):
    """By descriptor, so that a later signal cannot reach another process that has been given the same id."""
    if pid is None:
        return False
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    with contextlib.suppress(ProcessLookupError), open(handle, "rb", buffering=0):
        signal.pidfd_send_signal(handle, number)
        if undo_after:
            time.sleep(undo_after)
            signal.pidfd_send_signal(handle, signal.SIGCONT)
    return True


def _signal_tick(tick, number):
    return bool(tick) and _signal(tick.process.pid, number)


def _freeze(tick, seconds):
    if tick is None:
        return False
    tick.frozen = True
    try:
        return _signal(tick.process.pid, signal.SIGSTOP, seconds)
    finally:
        tick.frozen = False


def kill_tick(fleet, random):
    return _signal_tick(_working_tick(fleet, random), signal.SIGKILL)


def terminate_tick(fleet, random):
    return _signal_tick(_working_tick(fleet, random), signal.SIGTERM)


def freeze_tick(fleet, random):
    """For about as long as its lease and its guardian's deadline, so that it wakes on either side of them."""
    return _freeze(_working_tick(fleet, random), random.uniform(0.1, LEASE + 3))


def freeze_tick_past_recovery(fleet, random):
    return _freeze(_working_tick(fleet, random), _PAST_RECOVERY + random.uniform(-1, 1))


def kill_guardian(fleet, random):
    return _signal(_pick(random, lambda: [pid for tick in fleet.awake() for pid in tick.guardians()]), signal.SIGKILL)


def kill_host(fleet, random):
    tick = _working_tick(fleet, random)
    pids = [tick.process.pid, *tick.guardians()] if tick else []
    return sum(_signal(pid, signal.SIGKILL) for pid in pids) > 0


def kill_worker(fleet, random):
    return _signal(_worker(fleet, random), signal.SIGKILL)


def freeze_worker(fleet, random):
    return _signal(_worker(fleet, random), signal.SIGSTOP, random.uniform(0.1, 3))


@contextlib.contextmanager
def _network(fleet, random):
    tick = _working_tick(fleet, random)
    proxy = (tick.host if tick else random.choice(fleet.hosts)).proxy
    yield proxy
    proxy.restore()


def cut_connections(fleet, random):
    with _network(fleet, random) as proxy:
        proxy.cut(refuse=True)
        time.sleep(random.choice([0, 0, random.uniform(0, 2)]))
    return True


def black_hole(fleet, random):
    """What was sent meanwhile arrives late, or never."""
    with _network(fleet, random) as proxy:
        proxy.black_hole()
        time.sleep(random.uniform(0.5, _PAST_RECOVERY))
        if random.random() < 0.5:
            proxy.cut()
    return True


def _delay(fleet, random, seconds, only=b""):
    with _network(fleet, random) as proxy:
        proxy.delay_only, proxy.delay = only, seconds
        time.sleep(random.uniform(1, 3))
        proxy.delay = 0
    return True


def slow_network(fleet, random):
    return _delay(fleet, random, random.uniform(0.01, 0.06))


def stall_locking(fleet, random):
    """Between seeing a task due and locking it, a tick is held up for long enough that another has run it."""
    return _delay(fleet, random, random.uniform(0.3, 0.6), b"INSERT INTO tick_lock")


def drop_connections(fleet, random):
    with _restarting:
        fleet.server.drop_connections(fleet.url)
    return True


def _restart(fleet, random, kill):
    with _restarting:
        random.choice([fleet.server, getattr(fleet.server, "backend", fleet.server)]).restart(kill)
    return True


def restart_server(fleet, random):
    return _restart(fleet, random, kill=False)


def kill_server(fleet, random):
    return _restart(fleet, random, kill=True)


def set_clock_wrong(fleet, random):
    """For the whole life of a host's next tick; the one after finds the clock set right again."""
    host = random.choice(fleet.hosts)
    host.next_tick = wrong_clock(random.choice([-86400, -180, 180, 86400]))
    return bool(_pick(random, lambda: [] if host.next_tick else [host]))


_PROCESSES = {
    kill_tick: 6,
    terminate_tick: 3,
    freeze_tick: 5,
    freeze_tick_past_recovery: 2,
    kill_guardian: 3,
    kill_host: 2,
    kill_worker: 10,
    freeze_worker: 6,
}
_SERVERS = {
    cut_connections: 8,
    black_hole: 2,
    slow_network: 3,
    drop_connections: 4,
    restart_server: 1,
    kill_server: 1,
    set_clock_wrong: 3,
}


def weights(kind):
    """The faults that can befall this kind of database, and how often."""
    if kind == "sqlite":  # no network, no server, and the host's clock is the database's
        return _PROCESSES
    if kind == "myisam":  # it does not itself survive a crash of its server
        return {f: n for f, n in (_PROCESSES | _SERVERS).items() if f is not kill_server} | {stall_locking: 3}
    return _PROCESSES | _SERVERS


def deal(weights, random):
    """Every fault once, and from then on by weight."""
    yield from random.sample(list(weights), len(weights))
    while True:
        yield from random.choices(list(weights), list(weights.values()))
