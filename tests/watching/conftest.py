import pytest

import aitools
from tests.watching.service import QUESTION, Service, model


@pytest.fixture
def service(ai, server):
    """A service whose first two hours the watch `app` has learned."""
    server.default = model
    service = Service(ai)
    service.minutes(120)
    assert (aitools.watch(QUESTION, service.path, name="app"), server.requests) == ([], [])
    return service
