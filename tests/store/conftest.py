from pathlib import Path

import pytest

from tests.postgres import pgbouncer_url  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def use_store(ai, request, monkeypatch):
    """Points the commands and the library at a fresh store of one kind."""

    def use(kind):
        url = {"sqlite": "sqlite:", "json": "json:", "memory": "memory:", "own": "python:shelf_store:Shelf"}.get(kind)
        ai.env |= {"AITOOLS_STORE": url or request.getfixturevalue(f"{kind}_url"), "PYTHONPATH": str(EXAMPLES)}
        monkeypatch.setenv("AITOOLS_STORE", ai.env["AITOOLS_STORE"])
        monkeypatch.syspath_prepend(EXAMPLES)

    return use
