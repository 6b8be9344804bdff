"""Retries, redirects, proxies, certificates and connections."""

import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest

from aitools import net
from aitools.core.errors import AitoolsError, IncompleteError, RefusedError, TemporaryError, UsageError
from aitools.protocols import faults
from tests.protocols.wires import WIRES
from tests.providers.support import HELLO, KEY, add, ask, client
from tests.server import Raw, Say, Server, error


@pytest.fixture
def second():
    other = Server()
    yield other
    other.stop()


def limited(**headers):
    return Raw({"error": "slow down"}, 429, {name.replace("_", "-"): value for name, value in headers.items()})


@pytest.mark.parametrize(
    ("reply", "least", "most"),
    [
        (lambda: limited(retry_after="7"), 7, 8),
        (lambda: limited(retry_after="7", retry_after_ms="1500"), 1.5, 2),
        (lambda: limited(retry_after=formatdate(time.time() + 100, usegmt=True)), 60, 101),
        (lambda: limited(retry_after="soon"), 0.5, 0.7),
        (lambda: limited(retry_after="Wed, 21 Oct 99999 07:28:00 GMT"), 0.5, 0.7),
        (lambda: error(429, "quota", details=[{"retryDelay": "36s"}]), 36, 37),
        (lambda: Raw({"error": "budget in flight"}, 402, {"Retry-After": "2"}), 2, 3),
    ],
)
def test_the_wait_is_the_one_asked_for(ai, server, pauses, reply, least, most):
    server.script(reply())
    assert ask().message.text == "ok"
    assert least <= sum(pauses) <= most


def test_waits_double_and_a_very_long_one_is_not_sat_out(ai, server, pauses):
    server.script(*[error(503, "busy")] * 3, limited(retry_after="3600"))
    with pytest.raises(TemporaryError, match="wait of 3600 s"):
        ask(retries=9)
    assert [int(pause * 2) for pause in pauses] == [1, 2, 4]


def test_a_rate_limit_costs_no_retry_while_others_get_through(ai, server, pauses):
    shared = client(retries=1)

    def limit_after_another_succeeds(seen):
        server.replies.insert(0, "other")
        list(shared.stream(HELLO))
        return limited()

    server.script(*[limit_after_another_succeeds] * 4)
    assert list(shared.stream(HELLO))[-1].message.text == "ok"


def test_one_rate_limit_pauses_every_user_of_the_client(ai, server, pauses):
    waited = []

    def send_another(notice):
        list(shared.stream(HELLO))
        waited.append(sum(pauses))

    shared = client(notify=send_another)
    server.script(limited(retry_after="5"))
    list(shared.stream(HELLO))
    assert waited[0] >= 5


def test_silence_after_text_is_incomplete_and_not_retried(ai, server):
    release = threading.Event()
    server.script(Say(["half", release]))
    with pytest.raises(IncompleteError, match="timed out"):
        ask(timeout=0.5)
    release.set()
    assert len(server.requests) == 1


@pytest.mark.parametrize("ending", ["drop", "linger"])
def test_a_whole_answer_stands_whatever_the_connection_does_next(ai, server, ending):
    wire, release = WIRES["chat"], threading.Event()
    frames = tuple(map(wire.frame, wire.events(["all"], [], "stop", False)))
    server.script(Raw((*frames, None) if ending == "drop" else (*frames, b"data: [DONE]\n\n", release, b"!")))
    assert ask().message.text == "all"
    release.set()


def test_connections_are_kept_and_the_key_is_fetched_once(bare, server, monkeypatch):
    accepted, accept = [], server.get_request
    monkeypatch.setattr(server, "get_request", lambda: accepted.append(1) or accept())
    add("p", server.url, key_command=f"echo run >> {bare.folder}/runs; echo {KEY}")
    shared = client()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: list(shared.stream(HELLO))[-1].message.text, range(40))) == {"ok"}
    assert len(accepted) <= 4
    assert (bare.folder / "runs").read_text() == "run\n"


def test_a_failing_key_command_is_not_run_by_every_thread(bare, server):
    add("p", server.url, key_command=f"echo run >> {bare.folder}/runs; false")
    shared = client()
    for _ in range(3):
        with pytest.raises(UsageError, match="key command"):
            list(shared.stream(HELLO))
    assert (bare.folder / "runs").read_text() == "run\n"


def test_a_kept_connection_that_the_server_closes_costs_no_retry(ai, server):
    def hang_up(seen):
        raise ConnectionError

    shared = client(retries=0)
    server.script("one", hang_up, "two")
    assert [list(shared.stream(HELLO))[-1].message.text for _ in range(2)] == ["one", "two"]


def test_an_expired_token_is_fetched_again(bare, server):
    add("p", server.url, key_command=f"echo >> {bare.folder}/runs; echo token$(grep -c '' {bare.folder}/runs)")
    server.script(error(401, "expired"))
    ask()
    assert [seen.headers["authorization"] for seen in server.requests] == ["Bearer token1", "Bearer token2"]


def test_a_redirect_is_followed_only_on_the_same_host(wire, server, second):
    server.script(Raw(b"", 307, {"Location": "/moved?alt=sse"}), wire.reply("here"))
    assert ask().message.text == "here"
    assert server.last.path.startswith("/moved") and KEY in server.last.headers[wire.key_header]
    server.script(Raw(b"", 307, {"Location": second.url}))
    with pytest.raises(RefusedError, match="redirects to"):
        ask()
    assert second.requests == second.gets == []


def test_loopback_is_never_proxied_and_other_hosts_are(ai, server, second):
    env = {"HTTP_PROXY": second.root, "ALL_PROXY": "socks5://127.0.0.1:1", "NO_PROXY": "[::1],fd00::/8"}
    ai("send", "direct", env=env)
    assert (len(server.requests), second.requests) == (1, [])
    add("far", "http://models.invalid/v1")
    ai("send", "proxied", env=env)
    assert second.last.path == "http://models.invalid/v1/chat/completions"


@pytest.mark.parametrize(
    ("exempt", "host", "proxied"),
    [
        ("*.corp.test", "llm.corp.test", False),
        ("other, .corp.test", "llm.corp.test", False),
        ("corp.test", "notcorp.test", True),
        ("10.0.0.0/8", "10.1.2.3:8000", False),
        ("10.0.0.0/8", "11.1.2.3", True),
        ("fd00::/8", "[fd00::1]", False),
        ("*", "any.test", False),
        ("", "127.0.0.1.test", True),
        ("", "localhost:1", False),
    ],
)
def test_no_proxy(monkeypatch, exempt, host, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", exempt)
    assert net.proxy_for(f"https://{host}/v1") == ("http://proxy.test:3128" if proxied else None)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_a_company_ca_is_trusted_once_it_is_named(bare, second, monkeypatch):
    key, certificate = bare.folder / "key.pem", bare.folder / "ca.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    second.get_request = lambda: (context.wrap_socket(second.socket.accept()[0], server_side=True), ("", 0))
    add("corp", second.url.replace("http:", "https:"))
    with pytest.raises(UsageError, match="SSL_CERT_FILE"):
        ask()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert ask().message.text == "ok"
    monkeypatch.setenv("SSL_CERT_FILE", str(bare.folder / "absent.pem"))
    with pytest.raises(UsageError, match="cannot load the certificates"):
        ask()


def test_a_send_loads_nothing_that_httpx_does_not_need(ai):
    loaded = ai("send", "hi", env={"PYTHONVERBOSE": "1"}).err
    assert "import 'httpx'" in loaded
    assert not [name for name in ("rich", "pygments", "anyio") if f"import '{name}'" in loaded]


def recorded(name):
    return Path(__file__).with_name("recordings").joinpath(f"{name}.response.json").read_text()


@pytest.mark.parametrize(
    ("text", "window", "tokens"),
    [
        (recorded("llamacpp-overflow"), 1024, 1521),
        (recorded("ollama-api-overflow-truncate-false"), None, None),
        ("Your input exceeds the context window of this model.", None, None),
        (
            "Input tokens exceed the configured limit of 272,000 tokens. They resulted in 300,000 tokens.",
            272000,
            300000,
        ),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768, 40000),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", 131072, 140000),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192, 9000),
        ("Please reduce the length of the messages or completion.", None, None),
    ],
)
def test_overflow_in_each_vendors_words(text, window, tokens):
    found = faults.from_response(400, {}, text.encode()).error("p", [])
    assert (found.status, found.window, found.tokens) == (6, window, tokens)


@pytest.mark.parametrize(
    ("status", "text", "expected", "shown"),
    [
        (400, '[{"error": {"message": "API key not valid."}}]', 3, "ai-provider key"),
        (400, '{"error": {"message": "Your credit balance is too low"}}', 3, "credit and limits"),
        (429, '{"message": "too many tokens per minute"}', 4, "too many tokens per minute"),
        (429, '{"error": {"message": "Request too large for gpt: limit 30000"}}', 6, "Send less"),
        (413, "", 6, "no reason given"),
        (400, '{"error": {"code": "content_filter", "message": "no"}}', 3, "Reword"),
        (400, '{"error": "smol does not support tools"}', 2, "does not support tools"),
        (422, '{"object": "error", "message": {"detail": [{"msg": "bad field"}]}}', 3, "bad field"),
        (529, "x" * 9000, 4, "x..."),
    ],
)
def test_errors_in_each_vendors_envelope(status, text, expected, shown):
    found = faults.from_response(status, {}, text.encode()).error("p", [])
    assert isinstance(found, AitoolsError) and found.status == expected
    assert shown in str(found) and len(str(found)) < 500
