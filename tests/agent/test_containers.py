"""/v1/containers and /v1/files through OpenAI's own SDK."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import wait_until
from scripted_model import cell
from server import serve

BINARY_DATA = bytes(range(256)) * 1000


def test_a_file_is_kept_until_it_is_deleted(client):
    file = client.files.create(file=("C:\\data\\ü b.bin", BINARY_DATA), purpose="assistants")

    assert (file.filename, file.bytes) == ("ü b.bin", len(BINARY_DATA))
    assert client.files.retrieve(file.id) == file
    assert client.files.list(purpose="assistants").data == [file]
    assert [client.files.content(file.id).read() for _ in range(2)] == [BINARY_DATA] * 2
    assert client.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.retrieve(file.id)


def test_a_file_can_expire(server, client):
    expiry = {"anchor": "created_at", "seconds": 1}
    file = client.files.create(file=("a", b""), purpose="user_data", expires_after=expiry)
    assert file.expires_at == file.created_at + 1
    wait_until(lambda: server.http.get(f"/v1/files/{file.id}").status_code == 404)


def test_a_container_and_its_files(client, model):
    files = client.containers.files
    stored = [client.files.create(file=(name, b"abc"), purpose="user_data") for name in "ab"]
    container = client.containers.create(
        name="c",
        file_ids=[stored[0].id],
        memory_limit="1g",
        expires_after={"anchor": "last_active_at", "minutes": 5},
    )
    assert client.containers.retrieve(container.id).expires_after.minutes == 5
    assert files.create(container.id, file_id=stored[1].id).path == "/mnt/data/b"
    sent = files.create(container.id, file=("c.bin", BINARY_DATA))
    assert files.retrieve(sent.id, container_id=container.id).to_dict() == sent.to_dict()
    assert files.content.retrieve(sent.id, container_id=container.id).read() == BINARY_DATA

    model.script(cell("import os\nos.mkdir('d')\nos.rename('a', 'd/e')"), "Moved.")
    tool = {"type": "code_interpreter", "container": container.id}
    client.responses.create(model="m", input="Go.", tools=[tool])
    files.delete(sent.id, container_id=container.id)
    assert [(each.path, each.source, each.bytes) for each in files.list(container.id)] == [
        ("/mnt/data/d/e", "assistant", 3),
        ("/mnt/data/b", "user", 3),
    ]
    with pytest.raises(openai.NotFoundError):
        files.content.retrieve(sent.id, container_id=container.id)
    client.containers.delete(container.id)
    with pytest.raises(openai.NotFoundError):
        files.list(container.id)


def test_uploads_at_once_lose_nothing(client):
    files, container = client.containers.files, client.containers.create(name="c").id
    contents = [str(number).encode() for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        sent = list(pool.map(lambda data: files.create(container, file=("a.csv", data)), contents))
    assert [files.content.retrieve(f.id, container_id=container).read() for f in sent] == contents


def test_pages_survive_deleting_as_one_goes(client):
    ids = [client.containers.create(name=name).id for name in "ababa"]
    assert [each.id for each in client.containers.list(limit=2, order="asc")] == ids
    assert [each.id for each in client.containers.list(name="b")] == [ids[3], ids[1]]
    for container in client.containers.list(limit=2):
        client.containers.delete(container.id)
    assert not client.containers.list().data


@pytest.mark.parametrize(
    ("method", "path", "request_options", "message"),
    [
        ("POST", "/v1/containers", {"json": {}}, "'name'"),
        ("POST", "/v1/containers", {"json": {"name": "c", "skills": [{}]}}, "'skills'"),
        ("GET", "/v1/containers?limit=101", {}, "'limit'"),
        ("GET", "/v1/files?order=up", {}, "'order'"),
        ("POST", "/v1/files", {"files": {"other": ("a", b"")}}, "named 'file'"),
        ("POST", "/v1/files", {"files": {"file": ("..", b"")}}, "'..'"),
        ("POST", "/v1/files", {"files": {"file": ("a", b"")}, "data": {"purpose": "x"}}, "purpose"),
    ],
)
def test_bad_requests_are_refused_by_name(server, method, path, request_options, message):
    answer = server.http.request(method, path, **request_options)
    assert answer.status_code == 400 and message in answer.json()["error"]["message"]


def test_limits_are_kept(connect):
    with serve("--max-upload", "2M", "--disk", "1M", "--max-sessions", 1) as server:
        client = connect(server)
        big = {"file": ("big", b"x" * (2 << 20)), "purpose": "user_data"}
        stored = [client.files.create(**big) for _ in range(8)]
        with pytest.raises(openai.APIStatusError, match="delete some"):
            client.files.create(**big)
        client.files.delete(stored.pop().id)
        client.files.create(**big)

        with pytest.raises(openai.APIStatusError, match="cannot write 'big'"):
            client.containers.create(name="c", file_ids=[stored[0].id])
        client.containers.create(name="c")
        with pytest.raises(openai.RateLimitError, match="--max-sessions"):
            client.containers.create(name="c")


def test_an_idle_container_expires(connect):
    with serve("--idle", "100ms") as server:
        client = connect(server)
        container = client.containers.create(name="c")
        wait_until(lambda: not client.containers.list().data)
        with pytest.raises(openai.BadRequestError, match="is expired"):
            client.containers.retrieve(container.id)
