from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """This writes a file in an empty working folder, and returns its relative path."""
    (tmp_path / "files").mkdir()
    monkeypatch.chdir(tmp_path / "files")

    def write(name, content=b""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
