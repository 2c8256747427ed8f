import pytest
from server import serve


@pytest.fixture(scope="session")
def server():
    """One server with the default settings, for tests that do not disturb it."""
    with serve() as running:
        yield running


@pytest.fixture
def session(server):
    """The id of a session with nothing preloaded."""
    opened = server.open_session(preload=[])
    yield opened
    server.http.delete(f"/v1/sessions/{opened}")
