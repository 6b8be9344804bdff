"""A Chat Completions server that costs next to nothing. It prints its port, and ends when its stdin is closed.

The model `wait-N` answers after N ms. `drip` sends its first word at once and the rest later. A request that holds
SLOW_RECORD is never answered, and one that offers tools gets a call, unless it has a digest, passages or all the data.
`cut` ends its stream with no finish reason, `capped` with `length`, and `status-N` fails.
`uneven` takes 50 ms, but 3 s for one request in 100.
`limited` allows 500 requests a minute, of which none are saved up, and says so in OpenAI's headers. A pack of records
gets an answer for each, and a request for a verdict gets a no. GET /stats tells of the requests so far.
"""

import asyncio
import re
import sys
import time
from typing import Any, cast

import orjson

ANSWER = "Nothing here is unusual."
SLOW_RECORD = "this record is slow"
MODELS = ("instant", "drip", "wait-50", "wait-300", "cut", "capped", "status-401", "status-503")
_QUERY = '{"sql": "SELECT region, sum(amount) FROM data GROUP BY region"}'
_DRIP_SECONDS = 0.3
_PER_MINUTE = 500
_BURST = 8
_USAGE = {"prompt_tokens": 0, "completion_tokens": 4, "total_tokens": 4}
_FRAME = {"id": "bench", "created": 1, "model": "bench"}
_STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"

stats = {"requests": 0, "bytes": 0, "questions": 0, "refused": 0}


def _chunk(data: bytes) -> bytes:
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def _event(delta: dict[str, Any], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    usage = {"usage": _USAGE} if finish else {}
    event = _chunk(orjson.dumps({**_FRAME, "object": "chat.completion.chunk", "choices": [choice], **usage}))
    return event + (_chunk(b"[DONE]") + b"0\r\n\r\n" if finish else b"")


def _document(value: object, status: bytes = b"200 OK") -> bytes:
    body = orjson.dumps(value)
    return b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


_WORDS = [_event({"role": "assistant", "content": word}) for word in re.findall(r" ?\S+", ANSWER)]
_FIRST, _REST = _STREAM + _WORDS[0], b"".join(_WORDS[1:]) + _event({}, "stop")


def _reply(request: dict[str, Any]) -> tuple[bytes, bytes]:
    """The start of the response, and the rest."""
    message: dict[str, Any] = {"role": "assistant", "content": ANSWER}
    finish, asked = "stop", str(request["messages"][-1]["content"])
    if "each numbered record" in asked:
        message["content"] = orjson.dumps(dict.fromkeys(orjson.loads(asked.split("\n")[-2]), ANSWER)).decode()
    elif "yes or no." in asked:
        message["content"] = "no"
    is_digest = "kind INTEGER" in str(request["messages"][-1]["content"]) if request.get("tools") else False
    is_whole = any(mark in str(request.get("tools")) for mark in ("shown whole", "read_data"))
    if request.get("tools") and request["messages"][-1]["role"] != "tool" and not (is_digest or is_whole):
        name = request["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": _QUERY if name == "query_data" else "{}"}
        call = {"index": 0, "id": f"call_{stats['requests']}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return _document({**_FRAME, "object": "chat.completion", "choices": [choice], "usage": _USAGE}), b""
    return (_FIRST, _REST) if message.get("content") == ANSWER else (_STREAM + _event(message), _event({}, finish))


class Bucket:
    def __init__(self) -> None:
        self._level, self._at = 0.0, 0.0

    def limit(self, response: bytes) -> bytes:
        """The response with the quota in its headers, or a refusal."""
        now = time.monotonic()
        self._level, self._at = min(_BURST, self._level + (now - self._at) * _PER_MINUTE / 60), now
        if self._level >= 1:
            self._level -= 1
        else:
            stats["refused"] += 1
            response = _document({"error": {"message": "slow down"}}, b"429 Too Many Requests")
        stated = {
            "limit": _PER_MINUTE,
            "remaining": int(self._level),
            "reset": f"{60 - self._level * 60 / _PER_MINUTE}s",
        }
        headers = "".join(f"\r\nx-ratelimit-{name}-requests: {value}" for name, value in stated.items())
        return response.replace(b"\r\n", headers.encode() + b"\r\n", 1)


_bucket = Bucket()


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._held = cast(asyncio.Transport, transport), bytearray()

    def data_received(self, data: bytes) -> None:
        self._held += data
        start = self._held.find(b"\r\n\r\n") + 4
        length = re.search(rb"(?i)content-length: *(\d+)", self._held[:start])
        if start < 4 or len(self._held) < start + int(length[1] if length else 0):
            return
        whole, self._held = self._held, bytearray()
        if whole.startswith(b"POST"):
            self._answer(whole[start:])
        else:
            self._write(_document(stats) if whole.startswith(b"GET /stats") else _document({}, b"404 Not Found"))

    def _answer(self, body: bytearray) -> None:
        stats.update(requests=stats["requests"] + 1, bytes=len(body))
        if SLOW_RECORD.encode() in body:
            return
        request, later = orjson.loads(body), asyncio.get_running_loop().call_later
        first, rest = _reply(request)
        stats["questions"] = sum(message["role"] == "user" for message in request["messages"])
        if request["model"] in ("cut", "capped"):
            self._write(first + (b"0\r\n\r\n" if request["model"] == "cut" else _event({}, "length")))
        elif request["model"].startswith("status-"):
            self._write(_document({"error": {"message": "no"}}, request["model"][7:].encode() + b" No"))
        elif request["model"] == "limited":
            later(0.05, self._write, _bucket.limit(first + rest))
        elif request["model"] == "uneven":
            later(0.05 if stats["requests"] % 100 else 3, self._write, first + rest)
        elif request["model"] == "drip":
            self._write(first)
            later(_DRIP_SECONDS, self._write, rest)
        elif request["model"].startswith("wait-"):
            later(int(request["model"][5:]) / 1000, self._write, first + rest)
        else:
            self._write(first + rest)

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


async def _serve() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
