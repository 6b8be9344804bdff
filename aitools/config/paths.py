"""Where things are kept: all under AITOOLS_HOME if it is set, and otherwise where the platform keeps such things."""

import os
from pathlib import Path


def config_dir() -> Path:
    """Settings, keys and trust."""
    return _folder("user_config_path")


def data_dir() -> Path:
    """The default store."""
    return _folder("user_data_path")


def state_dir() -> Path:
    """What belongs to this host alone: positions and locks."""
    return _folder("user_state_path", "state")


def cache_dir() -> Path:
    """What can be made again: models, learned windows and tool descriptions."""
    return _folder("user_cache_path", "cache")


def kept_dir() -> Path:
    """The data that is kept for look-ups."""
    return cache_dir() / "data"


def _folder(kind: str, below_home: str = "") -> Path:
    if home := os.environ.get("AITOOLS_HOME"):
        return Path(home, below_home).expanduser().absolute()
    import platformdirs

    folder: Path = getattr(platformdirs.PlatformDirs("aitools"), kind)
    return folder
