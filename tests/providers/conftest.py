import time

import pytest

from tests.protocols.wires import WIRES
from tests.providers.support import KEY, add


@pytest.fixture(params=WIRES)
def wire(request, bare, server, monkeypatch):
    """Each protocol in turn, as the global model `p:m`, with a key."""
    add("p", server.root, protocol=request.param, key_env="P_KEY")
    bare.env["P_KEY"] = KEY
    monkeypatch.setenv("P_KEY", KEY)
    return WIRES[request.param]


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries in this process, which pass at once."""
    waits = []

    class Clock:
        time = staticmethod(time.time)
        sleep = staticmethod(waits.append)
        monotonic = staticmethod(lambda: sum(waits))

    monkeypatch.setattr("aitools.providers.retry.time", Clock)
    return waits
