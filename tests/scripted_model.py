"""A Chat Completions server on loopback that says what a test tells it to."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-key-of-the-test-suite"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


@dataclass
class Say:
    """A reply, streamed `step` characters at a time. `calls` holds (name, arguments)."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "stop"
    step: int = 3

    def pieces(self, text):
        return [text[i : i + self.step] for i in range(0, len(text), self.step)]

    def deltas(self):
        yield {"role": "assistant", "content": None}
        yield from ({"content": piece} for piece in self.pieces(self.text))
        for index, (name, arguments) in enumerate(self.calls):
            yield fragment(index=index, id=f"call_{index}", name=name)
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield from (fragment(index=index, arguments=piece) for piece in self.pieces(text))

    def send(self, handler):
        ending = [chunk({}, self.finish), {"choices": [], "usage": USAGE}, "[DONE]"]
        Events([*map(chunk, self.deltas()), *ending]).send(handler)


@dataclass
class Events:
    """A stream exactly as given, after which the connection is closed."""

    events: list

    def send(self, handler):
        lines = (event if isinstance(event, str) else json.dumps(event) for event in self.events)
        body = "".join(f"data: {line}\n\n" for line in lines)
        handler.answer(200, body, {"Content-Type": "text/event-stream"})


@dataclass
class Answer:
    """Anything but a stream."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)

    def send(self, handler):
        body = self.body if isinstance(self.body, str) else json.dumps(self.body)
        handler.answer(self.status, body, {"Content-Type": "application/json", **self.headers})


@dataclass
class Stall:
    """Sends `deltas`, and then nothing until the client hangs up."""

    deltas: list = field(default_factory=list)
    reached: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)

    def send(self, handler):
        Events(list(map(chunk, self.deltas))).send(handler)
        self.reached.set()
        with contextlib.suppress(ConnectionError):
            handler.rfile.read(1)
        self.hung_up.set()


def chunk(delta, finish=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(**fields):
    function = {key: fields.pop(key) for key in ("name", "arguments") if key in fields}
    return {"tool_calls": [{**fields, "function": function}]}


def cell(code, text=""):
    return Say(text, [("python", {"code": code})], "tool_calls")


def refusal(status, message, **headers):
    return Answer(status, {"error": {"message": message}}, headers)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        model.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        model.seen.append((self.path, self.headers["Authorization"]))
        step = model.steps.pop(0) if model.steps else refusal(418, "the script has ended")
        with contextlib.suppress(ConnectionError):
            (Say(step) if isinstance(step, str) else step).send(self)

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """`requests` has the body of each request, and `seen` its path and credentials."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script()

    def script(self, *steps):
        self.steps, self.requests, self.seen = list(steps), [], []

    def prompt(self, index):
        return "\n".join(str(message["content"]) for message in self.requests[index]["messages"])

    def last_message(self, index=-1):
        return self.requests[index]["messages"][-1]["content"]


@contextlib.contextmanager
def scripted_model():
    with ScriptedModel() as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        yield model
        model.shutdown()
