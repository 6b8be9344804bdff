from tests.query.conftest import many_cpus  # noqa: F401
