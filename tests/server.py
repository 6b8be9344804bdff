"""A scripted model server on loopback. It speaks Chat Completions, and any other protocol through `Raw`."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response, byte for byte. `body` is bytes, a JSON value, or a tuple or generator of chunks.

    A chunk that is a number is a pause in seconds, an Event is waited for, and None drops the connection.
    """

    body: object
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})


@dataclass
class Say:
    """A Chat Completions reply. `text` may be a list of chunks as in `Raw`; `calls` holds (name, arguments)."""

    text: object = ""
    calls: tuple = ()
    finish: str | None = "auto"
    usage: dict | None = None


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def texts(self):
        """The content of each Chat Completions message."""
        return [message.get("content") for message in self.body["messages"]]


def error(status, message, **fields):
    return Raw({"error": {"message": message, **fields}}, status)


def unpaired(messages):
    """Whether a tool call lacks its result, or a result its call."""
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return True
        elif waiting:
            return True
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return bool(waiting)


class Server(ThreadingHTTPServer):
    """Answers each POST with the next of `script(...)`, then with `default`.

    A reply is text, a `Say`, a `Raw`, or a function of the `Seen` request that returns one of those.
    GETs are answered from `pages`, by path, and recorded apart, in `gets`.
    """

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.requests, self.gets, self.replies, self.pages = [], [], [], {}
        self.default = "ok"
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        self.replies += replies

    @property
    def last(self):
        return self.requests[-1]

    def wait_for(self, count):
        """Wait until `count` requests have arrived."""
        deadline = time.monotonic() + 60
        while len(self.requests) < count:
            assert time.monotonic() < deadline, f"only {len(self.requests)} of {count} requests came"
            time.sleep(0.01)

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests kill clients on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def seen(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, raw)

    def do_GET(self):
        seen = self.seen()
        self.server.gets.append(seen)
        page = self.server.pages.get(self.path) or self.server.pages.get(self.path.partition("?")[0])
        page = page(seen) if callable(page) else page or error(404, "not found")
        self.send(page if isinstance(page, Raw) else Raw(page))

    def do_POST(self):
        seen, server = self.seen(), self.server
        with server.lock:
            server.requests.append(seen)
            number = len(server.requests)
            reply = server.replies.pop(0) if server.replies else server.default
        reply = reply(seen) if callable(reply) else reply
        if not isinstance(reply, Raw):
            reply = completion(Say(reply) if isinstance(reply, str) else reply, seen.body, number)
        self.send(reply)

    def send(self, raw):
        chunks = raw.body
        if isinstance(chunks, dict | list):
            chunks = json.dumps(chunks).encode()
        self.send_response(raw.status)
        for name, value in {**raw.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for chunk in [chunks] if isinstance(chunks, bytes) else chunks:
                if chunk is None:
                    self.close_connection = True
                    return
                if isinstance(chunk, threading.Event):
                    chunk.wait(60)
                elif isinstance(chunk, int | float):
                    time.sleep(chunk)
                elif chunk:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


def completion(say, request, number):
    if unpaired(request["messages"]):
        return error(400, "tool calls and results do not pair up")
    pieces = [say.text] if isinstance(say.text, str) else say.text
    calls = [
        {
            "index": index,
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(say.calls)
    ]
    finish = ("tool_calls" if calls else "stop") if say.finish == "auto" else say.finish
    usage = say.usage or {"prompt_tokens": len(json.dumps(request["messages"])) // 4, "completion_tokens": 5}
    if not request.get("stream"):
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        message = {"role": "assistant", "content": text, "tool_calls": calls}
        return Raw({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})

    def event(delta, reason=None, **more):
        return b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta, "finish_reason": reason}], **more}).encode()

    chunks = [event({"content": piece}) if isinstance(piece, str) else piece for piece in pieces]
    chunks += [event({"tool_calls": [call]}) for call in calls]
    if finish:
        chunks += [event({}, finish, usage=usage), b"data: [DONE]\n\n"]
    return Raw(tuple(chunks), headers={"Content-Type": "text/event-stream"})
