"""The least that a send can be with the same libraries: bare_send.py URL PROMPT, with data on stdin."""

# ruff: noqa: E402
import sqlite3
import ssl
import sys

# What httpx loads only because other packages are installed. ai-send leaves these out too.
sys.modules.update(dict.fromkeys(["httpx._main", "anyio", "trio"]))  # type: ignore[arg-type]

import click
import httpx
import orjson
import platformdirs


@click.command()
@click.argument("url")
@click.argument("prompt")
def send(url: str, prompt: str) -> None:
    question, answer = f"{sys.stdin.read()}\n{prompt}", ""
    body = orjson.dumps({"model": "instant", "stream": True, "messages": [{"role": "user", "content": question}]})
    client = httpx.Client(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # loads no certificates
    with client.stream("POST", f"{url}/chat/completions", content=body) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                answer += (piece := orjson.loads(line[6:])["choices"][0]["delta"].get("content", ""))
                print(piece, end="", flush=True)
    with sqlite3.connect(platformdirs.user_data_path("bare", ensure_exists=True) / "turns.db") as database:
        database.execute("CREATE TABLE IF NOT EXISTS turns (question, answer)")
        database.execute("INSERT INTO turns VALUES (?, ?)", (question, answer))


send()
