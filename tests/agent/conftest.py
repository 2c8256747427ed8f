import openai
import pytest
from scripted_model import KEY, scripted_model
from server import serve


@pytest.fixture(scope="session")
def model_server():
    with scripted_model() as model:
        yield model


@pytest.fixture
def model(model_server):
    """A test must use its whole script."""
    model_server.script()
    yield model_server
    assert not model_server.steps


@pytest.fixture(scope="session")
def model_backed_server(model_server):
    options = ("--model-url", model_server.url, "--max-turns", 5)
    with serve(*options, env={"OPENAI_API_KEY": KEY}) as server:
        yield server


@pytest.fixture
def server(model_backed_server):
    yield model_backed_server
    http = model_backed_server.http
    for container in http.get("/v1/containers?limit=100").json()["data"]:
        http.delete(f"/v1/containers/{container['id']}")


@pytest.fixture(scope="session")
def connect():
    """Makes an official client that checks every answer against its own types."""

    def connect(server, kind=openai.OpenAI):
        return kind(
            base_url=f"{server.url}/v1",
            api_key=server.token,
            max_retries=0,
            _strict_response_validation=True,
        )

    return connect


@pytest.fixture(scope="session")
def shared_client(model_backed_server, connect):
    with connect(model_backed_server) as client:
        yield client


@pytest.fixture
def client(server, shared_client):
    return shared_client
