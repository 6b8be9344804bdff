import pytest

from tests.providers.support import KEY, add
from tests.providers.wires import WIRES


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
        sleep = staticmethod(waits.append)
        monotonic = staticmethod(lambda: sum(waits))

    monkeypatch.setattr("aitools.providers.backoff.time", Clock)
    return waits
