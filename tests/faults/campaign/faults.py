"""The faults. Each does its harm, undoes what can be undone, and says whether it found anything to hit."""

import contextlib
import signal
import threading
import time
from datetime import UTC, datetime

import psutil
import sqlalchemy as sa

from tests.faults.campaign import databases, evidence
from tests.faults.campaign.fleet import LEASE, wrong_clock
from tests.faults.campaign.jobs import JOBS, LEDGER, make_app
from tests.faults.campaign.liveness import LONGEST_UNRUN
from tests.support.servers import wait_for
from tick.errors import Unavailable
from tick.store import tables

_PAST_RECOVERY = LEASE + 4 + 3  # the lease, the grace, and time for another tick to look
_restarting = threading.Lock()
_in_transaction = threading.Lock()  # one at a time, since PgBouncer has only four connections to lend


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
    """Through psutil, which sends nothing to another process that has since been given the same id."""
    if pid is None:
        return False
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return False
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        if undo_after:
            time.sleep(undo_after)
            process.resume()
    return True


def _signal_tick(tick, number):
    return bool(tick) and _signal(tick.pid, number)


def _freeze(tick, seconds):
    if tick is None:
        return False
    tick.frozen = True
    try:
        return _signal(tick.pid, signal.SIGSTOP, seconds)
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


def _guardian(fleet, random):
    return _pick(random, lambda: [pid for tick in fleet.awake() for pid in tick.guardians()])


def kill_guardian(fleet, random):
    return _signal(_guardian(fleet, random), signal.SIGKILL)


def freeze_guardian(fleet, random):
    """It wakes before its deadline, or the kernel kills it."""
    return _signal(_guardian(fleet, random), signal.SIGSTOP, random.uniform(0.1, LEASE + 5))


def freeze_tick_and_guardian(fleet, random):
    """Their workers go on, and only the kernel is left to stop them."""
    tick = _working_tick(fleet, random)
    guardians = tick.guardians() if tick else []
    if not guardians:
        return False
    other = threading.Thread(target=_signal, args=(guardians[0], signal.SIGSTOP, _PAST_RECOVERY))
    other.start()
    frozen = _freeze(tick, _PAST_RECOVERY)
    other.join()
    return frozen


def kill_host(fleet, random):
    tick = _working_tick(fleet, random)
    pids = [tick.pid, *tick.guardians()] if tick else []
    return sum(_signal(pid, signal.SIGKILL) for pid in pids) > 0


def kill_worker(fleet, random):
    return _signal(_worker(fleet, random), signal.SIGKILL)


def freeze_worker(fleet, random):
    return _signal(_worker(fleet, random), signal.SIGSTOP, random.uniform(0.1, 3))


@contextlib.contextmanager
def _network(fleet, random):
    tick = _working_tick(fleet, random)
    proxies = (tick.host if tick else random.choice(fleet.hosts)).proxies
    yield proxies
    for proxy in proxies:
        proxy.restore()


def cut_connections(fleet, random):
    with _network(fleet, random) as proxies:
        for proxy in proxies:
            proxy.cut(refuse=True)
        time.sleep(random.choice([0, 0, random.uniform(0, 2)]))
    return True


def black_hole(fleet, random):
    """What was sent meanwhile arrives late, or never."""
    with _network(fleet, random) as proxies:
        for proxy in proxies:
            proxy.black_hole()
        time.sleep(random.uniform(0.5, _PAST_RECOVERY))
        for proxy in proxies if random.random() < 0.5 else ():
            proxy.cut()
    return True


def _delay(fleet, random, seconds, only=b""):
    with _network(fleet, random) as proxies:
        for proxy in proxies:
            proxy.delay_only, proxy.delay = only, seconds
        time.sleep(random.uniform(1, 3))
        for proxy in proxies:
            proxy.delay = 0
    return True


def slow_network(fleet, random):
    return _delay(fleet, random, random.uniform(0.01, 0.06))


def stall_locking(fleet, random):
    """Between seeing a task due and locking it, a tick is held up for long enough that another has run it."""
    return _delay(fleet, random, random.uniform(0.3, 0.6), b"INSERT INTO tick_lock")


def drop_connections(fleet, random):
    with _restarting:
        fleet.database.server.drop_connections(fleet.database.url)
    return True


@contextlib.contextmanager
def _outage(fleet):
    began = datetime.now(UTC)
    try:
        yield
    finally:
        fleet.outages.append((began, datetime.now(UTC)))


def _restart(fleet, random, kill):
    server = fleet.database.server
    with _restarting, _outage(fleet):
        random.choice([server, getattr(server, "backend", server)]).restart(kill)
    return True


def restart_server(fleet, random):
    return _restart(fleet, random, kill=False)


def kill_server(fleet, random):
    return _restart(fleet, random, kill=True)


def promote_standby(fleet, random):
    with _restarting, _outage(fleet):
        fleet.database.server.failover()
    return True


def enqueue_in_open_transaction(fleet, random):
    """The task must run once if that commits, and never if it rolls back. On SQLite it blocks all writes."""
    database = fleet.database
    with (
        _in_transaction,
        _outage(fleet) if database.kind == "sqlite" else contextlib.nullcontext(),
        contextlib.suppress(sa.exc.DBAPIError, Unavailable),
        contextlib.closing(make_app(JOBS, database.url)) as app,
        database.engine.connect() as connection,
    ):
        name = app.enqueue("message", connection=connection)
        fleet.enqueued[name] = connection.execute(tables.task.select().where(tables.task.c.name == name)).one()
        connection.execute(databases.order.insert().values(task=name))
        time.sleep(random.uniform(0.2, 2))
        random.choice([connection.commit, connection.rollback])()
        return True
    return False


def lock_rows(fleet, random):
    """Keeps some due or running one-offs locked, until an unrelated task has shown that this does not hold it up."""
    task, engine = tables.task.c, fleet.database.engine
    with _in_transaction, contextlib.suppress(sa.exc.DBAPIError, AssertionError), engine.connect() as connection:
        one_offs = [name for name, job in JOBS.items() if job.one_off]
        due = evidence.task_rows(engine, task.action.in_(one_offs), task.next_run_at < datetime.now(UTC)).values()
        claimed = [row for row in due if row.token]
        for row in random.sample(claimed, min(len(claimed), 3)) + random.sample(list(due), min(len(due), 3)):
            connection.execute(sa.select(task.id).where(task.id == row.id).with_for_update())
        with (fleet.folder / LEDGER).open("a+") as ledger:
            for _ in range(2):
                wait_for(lambda: "start quick " in ledger.read(), 2 * LONGEST_UNRUN)
        return bool(due)
    return False


def lock_tables(fleet, random):
    """As a backup of MyISAM tables does."""
    with _restarting, _outage(fleet), fleet.database.engine.connect() as connection:
        connection.exec_driver_sql(f"LOCK TABLES {', '.join(f'{name} READ' for name in tables.metadata.tables)}")
        time.sleep(random.uniform(0.5, 3))
    return True


def set_clock_wrong(fleet, random):
    """For the whole life of a host's next tick; the one after finds the clock set right again."""
    host = random.choice([host for host in fleet.hosts if not host.watchdog])
    host.next_tick = wrong_clock(random.choice([-86400, -180, 180, 86400]))
    return bool(_pick(random, lambda: [] if host.next_tick else [host]))


_PROCESSES = {
    kill_tick: 6,
    terminate_tick: 3,
    freeze_tick: 5,
    freeze_tick_past_recovery: 2,
    kill_guardian: 3,
    freeze_guardian: 3,
    freeze_tick_and_guardian: 2,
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
        return _PROCESSES | {enqueue_in_open_transaction: 3}
    if kind == "myisam":  # it does not itself survive a crash of its server
        survivable = {fault: n for fault, n in (_PROCESSES | _SERVERS).items() if fault is not kill_server}
        return survivable | {stall_locking: 3, lock_tables: 2}
    usual = _PROCESSES | _SERVERS | {enqueue_in_open_transaction: 3, lock_rows: 2}
    return usual | {promote_standby: 2} if kind == "standby" else usual


def deal(weights, random):
    """Every fault once, and from then on by weight."""
    yield from random.sample(list(weights), len(weights))
    while True:
        yield from random.choices(list(weights), list(weights.values()))
