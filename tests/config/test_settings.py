import dataclasses
import os
import pwd
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import make_url

import tick.config.settings
from tick.config.settings import Settings, load_settings
from tick.config.urls import mask_url, normalise_url
from tick.errors import BadSettings

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
DOCS = Path(__file__).parents[2] / "docs/settings.md"
NAMES = [each.name for each in dataclasses.fields(Settings) if each.metadata]
SRV = Path("/srv")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty home, /etc and current directory, and an environment that is put back afterwards."""
    before = dict(os.environ)
    for name in before:
        if name.startswith("TICK_"):
            del os.environ[name]
    os.environ["HOME"] = str(tmp_path / "home")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(tick.config.settings, "SYSTEM_FILE", tmp_path / "etc/tick.toml")
    yield tmp_path
    os.environ.clear()
    os.environ.update(before)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def refusal(*args, **overrides):
    with pytest.raises(BadSettings) as error:
        load_settings(*args, **overrides)
    return str(error.value)


def test_with_no_settings_the_database_is_under_home_whatever_xdg_says(root):
    os.environ["XDG_DATA_HOME"] = str(root / "xdg")
    found = load_settings()
    assert found.database_url == f"sqlite:///{root}/home/.local/share/tick/tick.db"
    assert (found.default_database, found.allow_commands, found.file, found.folder) == (True, True, None, root / "here")
    assert found.looked == (f"{root}/here/tick.toml", f"{root}/home/.config/tick/tick.toml", f"{root}/etc/tick.toml")
    assert not (root / "home").exists()


def test_without_the_home_variable_the_passwd_entry_serves():
    del os.environ["HOME"]
    assert normalise_url("~/a.db", SRV) == f"sqlite:///{Path(pwd.getpwuid(os.geteuid()).pw_dir, 'a.db')}"


def test_an_option_wins_over_a_variable_over_the_env_file_over_the_file():
    write("tick.toml", 'workers = 1\nlease = 1\nbudget = 1\nkeep_count = 1\nenv_file = ".env"')
    write(".env", "TICK_WORKERS=2\nTICK_LEASE=2\nTICK_BUDGET=2")
    os.environ.update(TICK_WORKERS="3", TICK_LEASE="3")
    found = load_settings(workers=4, lease=None)
    assert (found.workers, found.lease, found.budget, found.keep_count) == (4, 3, 2, 1)


def test_only_the_first_settings_file_is_read(root):
    write(root / "etc/tick.toml", "workers = 7")
    assert load_settings().workers == 7
    for file in (root / "home/.config/tick/tick.toml", root / "here/tick.toml"):
        write(file, "")
        assert (load_settings().file, load_settings().workers) == (file, 8)
    os.environ["TICK_CONFIG"] = str(write(root / "variable.toml", ""))
    assert load_settings().file == root / "variable.toml"
    assert load_settings(write("../option.toml", "")).file == root / "option.toml"


def test_a_local_file_that_another_user_owns_is_ignored_and_reported(monkeypatch):
    owner = write("tick.toml", 'app = "theirs:app"').stat().st_uid
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    found = load_settings()
    assert (found.app, found.file) == (None, None)
    assert "another user owns it" in found.looked[0]


def test_a_named_file_that_is_missing_is_an_error(root):
    assert f"{root}/here/gone.toml: No such file" in refusal("gone.toml")
    assert f"env_file {root}/here/gone.env" in refusal(env_file="gone.env")
    os.environ["TICK_CONFIG"] = "lost.toml"
    assert "lost.toml" in refusal()


def test_relative_paths_count_from_where_they_were_given(root):
    file = write(root / "site/tick.toml", 'database_url = "a.db"\nenv_file = ".env"\n[databases]\nShop = "b.db"')
    write(root / "site/.env", "TICK_DATABASES_STATS=c.db")
    os.environ["TICK_DATABASES_LOGS"] = "d.db"
    found = load_settings(file)
    assert found.database_url == f"sqlite:///{root}/site/a.db"
    assert found.databases == {
        "shop": f"sqlite:///{root}/site/b.db",
        "stats": f"sqlite:///{root}/site/c.db",
        "logs": f"sqlite:///{root}/here/d.db",
    }
    assert load_settings(file) == found
    assert load_settings(file, database_url="e.db").database_url == f"sqlite:///{root}/here/e.db"


def test_the_env_file_fills_the_environment_literally_and_overrides_nothing():
    write(
        ".env", "\ufeffexport PRICE='${HOME}é'\r\n# note\r\nHOME=/elsewhere\r\nRAW=a${HOME}\r\nTICK_CONFIG=other.toml"
    )
    home = os.environ["HOME"]
    load_settings(env_file=".env")
    assert [os.environ.get(name) for name in ("PRICE", "RAW", "HOME", "TICK_CONFIG")] == [
        "${HOME}é",
        "a${HOME}",
        home,
        None,
    ]


def test_a_broken_line_of_the_env_file_is_refused_without_showing_it():
    message = refusal(env_file=write(".env", "A=1\nB='hunter2\n"))
    assert "line 2" in message
    assert "hunter2" not in message


def test_the_file_reads_the_same_however_it_was_saved():
    clean = load_settings(write("a.toml", 'database_url = "données.db"\nhost = "web1"\nlease = "2m"\n'))
    messy = load_settings(write("b.toml", '\ufeff Database-URL=" données.db "\r\nHOST = "Web1"\r\nLease = "2 MIN"'))
    assert dataclasses.replace(messy, file=clean.file) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wokers = 2", "did you mean workers?"),
        ('database = "a.db"', "did you mean database_url?"),
        ("default_database = true", "unknown setting"),
        ("workers = 1\nWorkers = 2", "set twice"),
        ("lease = 2m", "line 1"),
        ("workers = 0", "from 1 to 256"),
        ("workers = true", "whole number"),
        ('lease = "500ms"', "at least 1s"),
        ('budget = "1:30"', "ambiguous"),
        ('timezone = "Europe/Pariss"', "did you mean Europe/Paris?"),
        ('host = "a,b"', "no commas"),
        (f'host = "{"a" * 101}"', "at most 100"),
        ('allow_commands = "maybe"', "true or false"),
        ('output_limit = "2MB"', "1KB to 1MB"),
        ('keep_failures = "1d"', "shorter than keep_runs (30d)"),
        ('app = "jobs/app.py"', "module:attribute"),
        ("admin_password = 1234", "in quotes"),
        ('alerts = ["ops@example.org"]', "Apprise URLs"),
        ('heartbeat_url = "example.org"', "http(s)://"),
        ('database_url = ""', "neither a database URL nor a path"),
        ('databases = "a.db"', "must be a table"),
        ('[databases]\nshop = "a.db"\nlease = "5m"', "move it above [databases]"),
    ],
)
def test_mistakes_in_the_file_name_the_file_and_the_cause(text, message):
    found = refusal(write("site.toml", text))
    assert message in found
    assert "site.toml" in found


def test_a_file_in_another_encoding_is_refused():
    Path("tick.toml").write_text('host = "é"', encoding="utf-16")
    assert "not UTF-8" in refusal()


def test_an_unknown_option_suggests_the_near_one():
    assert "did you mean budget?" in refusal(budgit=1)


@pytest.mark.parametrize(("name", "near"), [("WORKER", "WORKERS"), ("DATABASE", "DATABASE_URL"), ("CONF", "CONFIG")])
def test_a_misspelled_variable_is_refused(name, near):
    os.environ[f"TICK_{name}"] = "2"
    assert f"did you mean TICK_{near}?" in refusal()


def test_other_programs_variables_are_ignored():
    before = load_settings()
    for name in ("PORT", "SERVICE_HOST", "PORT_80_TCP", "DATABASE_PORT", "TEST_DATABASE_URL", "TASK", "RUN_ID"):
        os.environ[f"TICK_{name}"] = "x"
    assert load_settings() == before


def test_variables_are_read_like_the_files_values():
    os.environ.update(TICK_ALERTS="json://a  json://b\n", TICK_OUTPUT_LIMIT="8 kb", TICK_WEB_COMMANDS="Yes")
    found = load_settings()
    assert (found.alerts, found.output_limit, found.web_commands) == (("json://a", "json://b"), 8192, True)


def test_an_empty_variable_clears_only_what_can_be_empty():
    write("tick.toml", 'admin_password = "secret"\nping_password = ""\nworkers = 2\ndatabase_url = "a.db"')
    os.environ.update(TICK_ADMIN_PASSWORD="", TICK_WORKERS="", TICK_DATABASE_URL="")
    found = load_settings()
    assert (found.admin_password, found.ping_password, found.workers, found.default_database) == (None, None, 2, False)


def test_commands_are_off_for_a_server_until_allowed():
    assert not load_settings(database_url="postgres://db/shop").allow_commands
    assert load_settings(database_url="postgres://db/shop", allow_commands=True).allow_commands
    assert not load_settings(allow_commands=False).allow_commands


def test_failures_are_kept_at_least_as_long_as_other_runs():
    assert load_settings(keep_runs="200d").keep_failures == 200 * 86400


@pytest.mark.parametrize(
    "overrides",
    [
        {"ping_password": "hunter2", "admin_password": "hunter2"},
        {"admin_password": ["hunter2"]},
        {"database_url": "oracle://me:hunter2@db/shop"},
        {"database_url": "postgres://me:hunter2@db:port/shop"},
        {"database_url": "postgres://me:hunter2/shop"},
        {"database_url": "host=db password=hunter2"},
        {"databases": {"shop": "me:hunter2@db/shop"}},
        {"alerts": "me:hunter2@mail"},
        {"heartbeat_url": "ftp://hunter2"},
    ],
)
def test_errors_hold_no_secret(overrides):
    assert "hunter2" not in refusal(**overrides)


@pytest.mark.parametrize("pair", [("ping", "viewer"), ("ping", "admin"), ("viewer", "admin")])
def test_no_two_passwords_may_be_the_same(pair):
    message = refusal(**{f"{name}_password": "hunter2" for name in pair})
    assert message.startswith("{}_password is the same as {}_password".format(*pair)) and "hunter2" not in message


def test_repr_holds_no_secret():
    found = load_settings(
        database_url="mysql://me:hunter2@db/shop",
        databases={"other": "mysql://me:hunter2@db/other"},
        ping_password="hunter2a",
        admin_password="hunter2b",
        alerts=["json://hunter2@chat"],
        heartbeat_url="https://example.org/hunter2",
    )
    assert "hunter2" not in repr(found)
    assert found.safe_url == "mysql+pymysql://me:***@db/shop"


@pytest.mark.parametrize("url", [None, "relative.db", "postgres://me:p@ss%/@db/shop"])
@pytest.mark.parametrize("with_file", [False, True])
def test_a_child_given_the_environ_loads_the_same_settings(root, monkeypatch, url, with_file):
    text = 'alerts = ["json://a"]\napp = "jobs:app"\nenv_file = ".env"\n[databases]\nmy-shop = "shop.db"'
    write(root / "site/.env", "TICK_WORKERS=3\nTICK_ADMIN_PASSWORD=old")
    file = write(root / "site/tick.toml", text) if with_file else None
    parent = load_settings(file, database_url=url, workers=2, lease=1.25, alerts=(), admin_password="")
    for name in [name for name in os.environ if name.startswith("TICK_")]:
        del os.environ[name]
    os.environ.update(parent.environ())
    monkeypatch.chdir(parent.folder)
    assert load_settings() == parent
    assert parent.default_database == (url is None)


@pytest.mark.parametrize(
    ("pasted", "url"),
    [
        ("postgres://me:pw@db:5432/shop?sslmode=require", "postgresql+psycopg://me:pw@db:5432/shop?sslmode=require"),
        (" PostgreSQL+asyncpg://me@[::1]/shop\r\n", "postgresql+psycopg://me@[::1]/shop"),
        ("postgresql:///shop?host=/run/postgresql", "postgresql+psycopg:///shop?host=/run/postgresql"),
        ("postgres://me:pw@db/shop?application_name=a@b", "postgresql+psycopg://me:pw@db/shop?application_name=a%40b"),
        ("mysql+mysqldb://me@server:pw@db/shop", "mysql+pymysql://me%40server:pw@db/shop"),
        ("mariadb://root:@db/shop", "mysql+pymysql://root:@db/shop"),
        ("postgres://me:pw@a:5432, [::1]:5433,c/shop", "postgresql+psycopg://me:pw@a:5432,[::1]:5433,c/shop"),
        ("postgres://me@/shop?host=a%3A1&host=b:2&sslmode=allow", "postgresql+psycopg://me@a:1,b:2/shop?sslmode=allow"),
        ("postgres://%2Frun%2FPG:5433/shop", "postgresql+psycopg://%2Frun%2FPG:5433/shop"),
        (
            "postgresql+asyncpg://db/a?prepared_statement_cache_size=0&ssl=true",
            "postgresql+psycopg://db/a?sslmode=require",
        ),
        ("postgres://db/shop?password=100%25%", "postgresql+psycopg://db/shop?password=100%25%25"),
        ("sqlite:///a.db", "sqlite:////srv/a.db"),
        ("SQLite+pysqlite:////var/my%20site/a.db?timeout=5", "sqlite:////var/my site/a.db?timeout=5"),
        ("../data/a.db", "sqlite:////data/a.db"),
    ],
)
def test_urls_work_as_pasted(pasted, url):
    assert normalise_url(pasted, SRV) == url == normalise_url(url, Path("/elsewhere"))


@pytest.mark.parametrize("password", ["p@ss", "100%", "a/b", "12/34", "a#b", "a:b", "a?b=c", "%ff", "é @/#:%", "@"])
def test_a_raw_password_reaches_the_driver_unchanged(password):
    url = make_url(normalise_url(f"postgres://me:{password}@db:5432/shop", SRV))
    assert (url.username, url.password, url.host, url.port, url.database) == ("me", password, "db", 5432, "shop")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(text, "in-memory") for text in (":memory:", "sqlite://", "sqlite:///:memory:", "sqlite:///a?mode=memory")],
        ("sqlite://a.db", "no host"),
        ("what?.db", "misread"),
        ("postgres:/db/shop", "neither"),
        ("jdbc:postgresql://db/shop", "neither"),
        ("redis://db", "not a database that tick supports"),
        ("postgres://db:99999/shop", "port"),
        ("mysql://a:3306,b:0/shop", "port"),
        ("postgres://me:a%40b@c@db/shop", "ambiguous"),
        ("postgres://me:a@b/c?d=e@db/shop", "ambiguous"),
    ],
)
def test_urls_with_no_one_meaning_are_refused(text, cause):
    with pytest.raises(BadSettings, match=cause):
        normalise_url(text, SRV)


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("postgres://me:p@s/s#@db/shop", "postgres://me:***@db/shop"),
        ("postgres://db:5432/shop?Password=pw&sslmode=require", "postgres://db:5432/shop?Password=***&sslmode=require"),
        ("mysql://me:pw@db/shop?passwd=pw", "mysql://me:***@db/shop?passwd=***"),
        ("postgres://db:5432/shop?password=p@ss", "postgres://db:***"),
        ("me:pw@db/shop", "me:***@db/shop"),
        ("postgres://me@db:5432/shop", "postgres://me@db:5432/shop"),
        ("sqlite:////srv/a:b@c.db", "sqlite:////srv/a:b@c.db"),
    ],
)
def test_masking_hides_the_password_wherever_it_is(url, masked):
    assert mask_url(url) == masked


@seeded
@given(st.text(min_size=1))
def test_any_encoded_password_survives_and_is_masked(password):
    url = normalise_url(f"mysql://me:{quote(password, safe='')}@db/shop", SRV)
    assert make_url(url).password == password
    assert mask_url(url) == "mysql+pymysql://me:***@db/shop"


@seeded
@given(
    st.sampled_from(["", "postgres://", "mysql://me:", "sqlite:///"]),
    st.text() | st.lists(st.sampled_from([*"@:/?#%=&[]~a1", "%40", "@db/shop"])).map("".join),
)
def test_any_text_is_a_url_that_sqlalchemy_reads_or_is_refused(start, text):
    try:
        url = normalise_url(start + text, SRV)
    except BadSettings as error:
        assert str(error).isprintable()
    else:
        assert make_url(url).drivername in ("sqlite", "postgresql+psycopg", "mysql+pymysql")
        assert normalise_url(url, SRV) == url


@seeded
@given(
    st.sampled_from([*NAMES, "databases"]),
    st.text()
    | st.integers()
    | st.floats()
    | st.booleans()
    | st.lists(st.text())
    | st.dictionaries(st.text(), st.text()),
)
def test_any_value_is_taken_or_refused_by_name(name, value):
    try:
        assert load_settings(**{name: value}).environ()["TICK_HOST"]
    except BadSettings as error:
        assert name.removesuffix("s") in str(error)


@seeded
@given(st.text() | st.lists(st.sampled_from([*"=\"'[]\n\r.1 ", "workers", "host", "databases"])).map("".join))
def test_any_file_is_read_or_refused_by_name(text):
    try:
        assert load_settings(write("any.toml", text)).file.name == "any.toml"
    except BadSettings as error:
        assert "any.toml" in str(error)


def test_the_reference_lists_every_setting_and_its_example_loads():
    page = DOCS.read_text()
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == [*NAMES, "databases"]
    write("secrets.env", "")
    found = load_settings(write("tick.toml", re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]))
    assert (found.app, list(found.databases)) == ("jobs:app", ["stats"])
