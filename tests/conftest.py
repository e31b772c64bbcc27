"""Fixtures that give each test an empty database of every kind, and a project folder on it."""

import contextlib
import os
import threading
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Client, Listener

import hypothesis
import pytest
import sqlalchemy as sa

import tick
from tests.support.servers import Missing, Server, Servers, plain_engine
from tests.support.site import Site

USUAL_KINDS = ("sqlite", "postgresql", "mariadb", "myisam", "mysql")
KINDS = (*USUAL_KINDS, "mysql57", "pgbouncer", "aria", "standby", "galera")
MARIADB_ENGINES = {"myisam": "MyISAM", "aria": "Aria"}
SHARED = pytest.StashKey()

hypothesis.settings.register_profile("tick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("tick")


@dataclass(frozen=True)
class Database:
    kind: str
    url: str
    server: Server | None
    engine: sa.Engine

    def sql(self, text, /, **params):
        """Run and commit one statement, and return its rows."""
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(text), params)
            return result.all() if result.returns_rows else []

    def script(self, text):
        """Run the output of `tick schema`."""
        for statement in filter(str.strip, text.split(";\n")):
            self.sql(statement)


class SharedServers(Servers):
    """The run's servers. They belong to pytest's main process, which outlives the workers that ask for them."""

    address = None

    def listen(self):
        if self.address is None:
            listener = self.enter_context(Listener())
            self.address = listener.address
            threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        return self.address

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._answer, args=[listener.accept()], daemon=True).start()

    def _answer(self, connection):
        with connection:
            try:
                connection.send(self.get(connection.recv()))
            except Exception as error:
                connection.send(error)


def shared_server(config, kind):
    if not hasattr(config, "workerinput"):
        return config.stash[SHARED].get(kind)
    with Client(config.workerinput["servers"]) as connection:
        connection.send(kind)
        answer = connection.recv()
    if isinstance(answer, Exception):
        raise answer
    return answer


def known_kinds(kinds):
    if unknown := sorted(set(kinds) - set(KINDS)):
        raise pytest.UsageError(f"unknown database {', '.join(unknown)}: choose from {', '.join(KINDS)}")
    return kinds


def chosen_kinds(config):
    option = config.getoption("--db")
    return known_kinds(option.lower().replace(",", " ").split()) if option else KINDS


def pytest_addoption(parser):
    parser.addoption("--db", metavar="KIND,...", help=f"test on these databases only: {', '.join(KINDS)}")


def pytest_configure(config):
    config.addinivalue_line("markers", "databases(*kinds): run on these kinds of database instead of the usual ones")
    config.addinivalue_line("markers", "own_server: `database.server` is this test's alone, to stop and restart")
    chosen_kinds(config)
    config.stash[SHARED] = SharedServers()
    config.add_cleanup(config.stash[SHARED].close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["servers"] = node.config.stash[SHARED].listen()


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("databases")
        metafunc.parametrize("database", known_kinds(marker.args) if marker else USUAL_KINDS, indirect=True)


def pytest_collection_modifyitems(config, items):
    chosen = (None, *chosen_kinds(config))
    kept, dropped = [], []
    for item in items:
        kind = item.callspec.params.get("database") if hasattr(item, "callspec") else None
        (kept if kind in chosen else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def skip_reasons(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    reports = reporter.stats.get("skipped", []) if reporter else []
    return Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)


def skips_are_failures():
    return os.environ.get("TICK_TEST_REQUIRE") == "1"


def pytest_sessionfinish(session):
    if skips_are_failures() and skip_reasons(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if reasons := skip_reasons(config):
        terminalreporter.section("not tested", yellow=True)
        for reason, count in reasons.items():
            terminalreporter.line(f"{count} skipped: {reason}")
        if skips_are_failures():
            terminalreporter.line("TICK_TEST_REQUIRE=1 allows no skip, so this run fails.", red=True)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """Keep the developer's own settings and database out of reach."""
    for name in list(os.environ):
        ours = name.startswith("TICK_") and not name.startswith("TICK_TEST_")
        if ours or (name.startswith("XDG_") and name.endswith("_HOME")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@contextlib.contextmanager
def opened(kind, url, server=None):
    engine = plain_engine(url, pool_pre_ping=True)
    try:
        yield Database(kind, url, server, engine)
    finally:
        engine.dispose()


def sqlite_database(tmp_path_factory):
    return opened("sqlite", f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/tick.db")


@pytest.fixture
def database(request, tmp_path_factory):
    """A new database of each kind: empty, but for `myisam` and `aria`, where tick's tables are made beforehand."""
    kind = request.param
    with contextlib.ExitStack() as stack:
        if kind == "sqlite":
            yield stack.enter_context(sqlite_database(tmp_path_factory))
            return
        server_kind = "mariadb" if kind in MARIADB_ENGINES else kind
        own = request.node.get_closest_marker("own_server")
        try:
            server = (
                stack.enter_context(Servers()).get(server_kind) if own else shared_server(request.config, server_kind)
            )
        except Missing as missing:
            pytest.skip(f"{kind}: {missing}")
        url = server.create_database()
        if not own:
            stack.callback(server.drop_database, url)
        if kind in MARIADB_ENGINES:
            with contextlib.closing(tick.Tick(url, timezone="UTC")) as app:
                app.init(engine=MARIADB_ENGINES[kind])
        yield stack.enter_context(opened(kind, url, server))


@pytest.fixture
def app(database):
    with contextlib.closing(tick.Tick(database.url, allow_commands=True, timezone="UTC")) as app:
        yield app


@pytest.fixture
def site(database, tmp_path):
    with Site(tmp_path / "site", database) as site:
        yield site


@pytest.fixture
def lite(tmp_path, tmp_path_factory):
    """`site` on SQLite alone, for behaviour that does not depend on the database."""
    with sqlite_database(tmp_path_factory) as database, Site(tmp_path / "lite", database) as site:
        yield site
