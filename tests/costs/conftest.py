import pytest

from aitools.config import settings
from tests.postgres import pgbouncer_url  # noqa: F401
from tests.server import Say
from tests.store.conftest import use_store  # noqa: F401

CENT = {"prompt_tokens": 20, "completion_tokens": 40}


def set_global(**params):
    with settings.edit() as stored:
        stored["params"] |= params


def total(ai, *flags):
    rows = ai("chat", "usage", "--json", *flags).json
    return sum(row["calls"] for row in rows), round(sum(row["cost"] for row in rows), 9)


@pytest.fixture
def paid(ai, server):
    """A user whose every call costs a cent."""
    set_global(price="100/200")
    server.default = Say("ok", usage=CENT)
    return ai
