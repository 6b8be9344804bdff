import pytest


@pytest.fixture(autouse=True)
def many_cpus(bare, monkeypatch):
    """DuckDB takes this for the number of CPUs, so every test here runs as on a large server."""
    bare.env["SLURM_CPUS_ON_NODE"] = "64"
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "64")
