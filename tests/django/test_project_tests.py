"""A project's own tests see and run its tasks, and reach no real database."""

import pytest
import sqlalchemy as sa

REAL = {"TICK_DATABASE_URL": "real.db"}


@pytest.fixture
def trials(request):
    """A shop whose real databases must all stay empty."""
    shop = request.getfixturevalue("shop" if "database" in request.fixturenames else "lite_shop")
    shop.add_trials()
    shop.write("tick.toml", 'database_url = "real.db"\n')
    yield shop
    assert sa.inspect(shop.database.engine).get_table_names() == []
    assert not (shop.path / "real.db").exists()


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_under_djangos_runner(database, trials):
    assert "OK" in trials.manage("test", "orders", "trials.cases_testing", env=REAL).stderr


def test_in_parallel_and_without_a_test_database(trials):
    trials.manage("test", "orders", "trials.cases_testing.WithCommits", "--parallel", 2, env=REAL)
    trials.manage("test", "trials.cases_without_database", env=REAL)


def test_under_pytest_django(trials):
    trials.write(
        "test_functions.py",
        """
import pytest
from tick.django import app
from tick.testing import Simulation
from trials import tasks

with pytest.raises(Exception, match="no test database"):
    tasks.count_orders.enqueue()

@pytest.mark.parametrize("commits", [pytest.param(c, marks=pytest.mark.django_db(transaction=c)) for c in (0, 1, 1)])
def test_with_the_mark(commits):
    with Simulation(app) as sim:
        tasks.count_orders.using(delay="1h").enqueue()
        sim.advance("1h")
        assert [run.result for run in sim.runs(tasks.count_orders)] == ["0"]

def test_without_the_mark():
    with pytest.raises(RuntimeError, match="django_db"):
        tasks.count_orders.enqueue()
""",
    )
    done = trials.python(
        "-m", "pytest", "--ds", "shop.settings", "-q", "orders/tests.py", "test_functions.py", env=REAL
    )
    assert "9 passed" in done.stdout
