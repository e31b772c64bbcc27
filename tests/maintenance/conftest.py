import pytest

from tests.support.peers import web_server


@pytest.fixture
def hook():
    with web_server() as server:
        yield server
