"""HTTP by hand, for requests that no client library would send."""

import http.client
import json
import socket


def connect(server):
    host, port = server.url.removeprefix("http://").rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def head(server, *headers, target="POST /v1/run"):
    """The head of a request with the token and a JSON content type."""
    lines = [
        f"{target} HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {server.token}",
        "Content-Type: application/json",
        *headers,
    ]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def post(server, path, body, *headers):
    """Sends a request, and returns its socket with the answer unread."""
    data = json.dumps(body).encode()
    connection = connect(server)
    length = f"Content-Length: {len(data)}"
    connection.sendall(head(server, length, *headers, target=f"POST {path}") + data)
    return connection


def answer(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def events(text):
    """The name and data of each server-sent event."""
    blocks = [block for block in text.split("\n\n") if block and not block.startswith(":")]
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
    return [(event.get("event"), json.loads(event["data"])) for event in fields]
