import json
import os
import signal

import pytest

from tests.postgres import postgres_url  # noqa: F401
from tests.server import Server
from tests.shell import Shell

MACHINE_ENVIRONMENT = dict(os.environ)
"""For the few tests that download a model or look for an installed server. The product never gets it whole."""


def pytest_configure():
    """Let the commands under test receive signals, however the suite was started.

    A background job ignores SIGINT, nohup ignores SIGHUP, and every child inherits that. A handler is not inherited.
    """
    numbers = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    for number in numbers:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait for a time-out or a server."""
    return (os.cpu_count() or 1) + 1


@pytest.fixture
def server():
    server = Server()
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def bare(tmp_path, server, monkeypatch):
    """A user with no provider. The library, in this process, gets the same cleared environment as the commands."""
    shell = Shell(tmp_path, server)
    for name in list(os.environ):
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    for name, value in shell.env.items():
        monkeypatch.setenv(name, value)
    return shell


@pytest.fixture
def ai(bare, server):
    """A user whose model is `fake:m`, on the scripted server."""
    settings = {"version": 1, "params": {"model": "fake:m"}, "providers": {"fake": {"url": server.url}}}
    bare.write("home/aitools/settings.json", json.dumps(settings), 0o600)
    return bare
