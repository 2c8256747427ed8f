"""A large upload is copied and freed in steps, which must never cost a byte of it."""

import hashlib
import random

CONTENT = random.Random(0).randbytes(5_000_001)


def test_a_large_upload_arrives_whole(server):
    session = server.open_session(preload=[])
    server.http.put(f"/v1/sessions/{session}/files/a", content=CONTENT).raise_for_status()
    code = "import hashlib; print(hashlib.sha256(open('a', 'rb').read()).hexdigest())"
    assert server.run(code, session)["stdout"].strip() == hashlib.sha256(CONTENT).hexdigest()
    server.http.delete(f"/v1/sessions/{session}").raise_for_status()


def test_a_stored_file_is_whole_after_a_container_has_had_it(server):
    file = server.http.post("/v1/files", files={"file": ("a", CONTENT)}).json()["id"]
    container = server.http.post("/v1/containers", json={"name": "c", "file_ids": [file]})
    server.http.delete(f"/v1/containers/{container.json()['id']}").raise_for_status()
    assert server.http.get(f"/v1/files/{file}/content").content == CONTENT
    server.http.delete(f"/v1/files/{file}").raise_for_status()
