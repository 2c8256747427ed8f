"""A stand-in for a service that misbehaves: a proxy for the real server, which injects faults."""

import contextlib
import json
import re
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


# A fault is a function of the exchange. Unless it answers, the connection is dropped.


def status(code, body=None, **headers):
    """Answers without asking the server. An underscore in a header's name is a hyphen."""
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    content = json.dumps({"message": "injected"} if body is None else body).encode()
    return lambda exchange: exchange.answer(code, {"retry-after-ms": "1"} | headers, content)


def drop_request(exchange):
    pass


def drop_answer(exchange):
    exchange.ask()


def fail_after(code):
    """The server does the work, and the client hears of a failure."""
    return lambda exchange: (exchange.ask(), status(code)(exchange))


def cut_answer(exchange):
    response = exchange.ask()
    content = response.content
    exchange.answer(response.status_code, {}, content[: len(content) // 2], len(content))


def rewrite(change):
    """`change` alters the server's JSON in place."""

    def fault(exchange):
        answer = exchange.ask().json()
        change(answer)
        status(200, answer)(exchange)

    return fault


def hang(exchange):
    exchange.connection.recv(1)


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def _upstream(self):
        headers = {k: v for k, v in self.seen.headers.items() if k not in ("host", "expect")}
        return {"method": self.command, "url": self.path, "headers": headers}

    def ask(self):
        return self.server.proxy.client.request(**self._upstream(), content=self.seen.body)

    def answer(self, code, headers, content, length=None):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length or len(content)))
        self.end_headers()
        self.wfile.write(content)
        self.close_connection = length is not None

    def relay(self):
        with self.server.proxy.client.stream(**self._upstream(), content=self.seen.body) as answer:
            headers = {"Content-Type": answer.headers.get("content-type", "text/plain")}
            if "content-length" in answer.headers or answer.status_code == 204:
                return self.answer(answer.status_code, headers, answer.read())
            self.send_response(answer.status_code)
            self.send_header("Content-Type", headers["Content-Type"])
            self.send_header("Connection", "close")
            self.end_headers()
            for chunk in answer.iter_bytes():
                self.wfile.write(chunk)

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.seen = Request(self.command, self.path, headers, body)
        self.close_connection = True
        with contextlib.suppress(OSError, httpx.TransportError):
            (self.server.proxy.choose(self.seen) or Exchange.relay)(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


class Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *args):
        """A client that is cancelled resets its connections."""


class Proxy:
    """`requests` holds all that it has received. Without `upstream`, faults are all it answers."""

    def __init__(self, upstream="", verify=False):
        self.client = httpx.Client(
            base_url=upstream,
            verify=verify,
            trust_env=False,
            timeout=120,
            limits=httpx.Limits(max_connections=None),
        )
        self.requests = []
        self._rules = []
        self._lock = threading.Lock()
        self._listener = Listener(("127.0.0.1", 0), Exchange)
        self._listener.proxy = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown()
        self._listener.server_close()
        self.client.close()

    def inject(self, pattern, *faults):
        """The next requests that match "METHOD /path" get one fault each; None is no fault."""
        self._rules.append((pattern, iter(faults)))

    def always(self, pattern, fault):
        self._rules.append((pattern, iter(lambda: fault, ...)))

    def choose(self, request):
        with self._lock:
            self.requests.append(request)
            for pattern, faults in self._rules:
                if _matches(pattern, request) and (fault := next(faults, None)):
                    return fault
        return None

    def seen(self, pattern):
        return [request for request in self.requests if _matches(pattern, request)]


def _matches(pattern, request):
    return re.search(pattern, f"{request.method} {request.path}")


@contextlib.contextmanager
def closed_port():
    """The URL of a port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
