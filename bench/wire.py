"""A bare HTTP client, so that a figure is the server's and not an SDK's."""

import http.client
import json
from typing import Any
from urllib.parse import urlsplit

from . import product

_BOUNDARY = "bench-4f1c9a7e2b6d"


class Wire:
    """One kept-alive connection. `headers` are those of the latest answer."""

    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)

    def send(self, method: str, path: str, *parts: bytes, **headers: str) -> bytes:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        named["Authorization"] = f"Bearer {product.TOKEN}"
        named["Content-Length"] = str(sum(map(len, parts)))
        self._connection.request(method, path, parts[0] if len(parts) == 1 else parts, named)
        response = self._connection.getresponse()
        body, self.headers = response.read(), response.headers
        assert response.status < 300, (path, response.status, body[:500])
        return body

    def post_raw(self, path: str, fields: object, **headers: str) -> bytes:
        body = json.dumps(fields).encode()
        return self.send("POST", path, body, Content_Type="application/json", **headers)

    def post(self, path: str, fields: object, **headers: str) -> Any:
        return json.loads(self.post_raw(path, fields, **headers))

    def post_file(self, target: str, name: str, content: bytes, **fields: str) -> Any:
        part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
        head = "".join(f'{part}"{key}"\r\n\r\n{value}\r\n' for key, value in fields.items())
        head += f'{part}"file"; filename="{name}"\r\n\r\n'
        parts = head.encode(), content, f"\r\n--{_BOUNDARY}--\r\n".encode()
        kind = f"multipart/form-data; boundary={_BOUNDARY}"
        return json.loads(self.send("POST", target, *parts, Content_Type=kind))

    def close(self) -> None:
        self._connection.close()
