import pytest

from tests.support.peers import web_server
from tick.testing import Simulation


@pytest.fixture
def hook():
    with web_server() as server:
        yield server


@pytest.fixture
def sim(app, database):
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        yield sim
