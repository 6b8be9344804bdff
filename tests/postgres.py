"""A fresh database for a test. To have a server, run the tests as `.ci/with-postgres pytest`."""

import os

import pytest

SERVER = os.environ.get("TEST_POSTGRES_URL")  # read on import, before each test clears the environment
POOLER = os.environ.get("TEST_PGBOUNCER_URL")


@pytest.fixture
def postgres_url():
    if not SERVER:
        pytest.skip("no PostgreSQL server: set TEST_POSTGRES_URL, or run under .ci/with-postgres")
    psycopg = pytest.importorskip("psycopg")
    name = f"test_{os.urandom(6).hex()}"
    with psycopg.connect(SERVER, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"{SERVER.rpartition('/')[0]}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def pgbouncer_url(postgres_url):
    """The same database, through a pool of four connections in transaction mode."""
    if not POOLER:
        pytest.skip("no PgBouncer: install it, and run under .ci/with-postgres")
    return f"{POOLER.rpartition('/')[0]}/{postgres_url.rpartition('/')[2]}"
