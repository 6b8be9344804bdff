from tests.providers.conftest import pauses, wire  # noqa: F401
