"""Installs aichat, mods and llm, and points them at the benchmark's server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.server import MODELS

FOLLOWING = {"ai-send": ["-c", "long"], "aichat": ["-s", "long", "--save-session"], "mods": ["-C"], "llm": ["-c"]}
"""The options with which each goes on with one conversation."""

_FROM_CONDA = ("aichat=0.30", "mods=1.8")
_FROM_PYPI = "llm==0.36"


def install(folder: Path) -> dict[str, Path]:
    """The program of each peer. One that cannot be installed is left out, and said to be."""
    programs = {"aichat": folder / "bin/aichat", "mods": folder / "bin/mods", "llm": folder / "llm/bin/llm"}
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and not programs["aichat"].exists():
        place = ["-p", str(folder / "conda"), "--override-channels", "-c", "conda-forge"]
        if _ran(conda, "create", "-q", "-y", *place, *_FROM_CONDA):
            (folder / "bin").symlink_to("conda/bin")
    if not programs["llm"].exists() and _ran(sys.executable, "-m", "venv", str(folder / "llm")):
        _ran(str(folder / "llm/bin/python"), "-m", "pip", "install", "-q", _FROM_PYPI)
    for name, path in programs.items():
        if not path.exists():
            need = "" if conda or name == "llm" else " (that takes micromamba, mamba or conda)"
            print(f"{name} is left out, since it could not be installed{need}", file=sys.stderr)
    return {name: path for name, path in programs.items() if path.exists()}


def configure(home: Path, url: str) -> dict[str, str]:
    """Write each peer's settings, as JSON since that is YAML too, and return the variables that they need."""
    client = {"type": "openai-compatible", "name": "bench", "api_base": url, "models": [{"name": m} for m in MODELS]}
    api = {"base-url": url, "api-key": "none", "models": {model: {} for model in MODELS}}
    settings = {
        "aichat/config.yaml": {"model": "bench:instant", "compress_threshold": 0, "clients": [client]},
        "mods/mods.yml": {"default-api": "bench", "default-model": "instant", "no-limit": True, "apis": {"bench": api}},
        "llm/extra-openai-models.yaml": [
            {"model_id": model, "model_name": model, "api_base": url, "supports_tools": True} for model in MODELS
        ],
    }
    for name, content in settings.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(json.dumps(content))
    folders = {"XDG_CONFIG_HOME": "", "XDG_DATA_HOME": "data", "AICHAT_CONFIG_DIR": "aichat", "LLM_USER_PATH": "llm"}
    return {variable: str(home / folder) for variable, folder in folders.items()}


def asking(name: str, program: Path, model: str) -> list[str]:
    """The command that sends a prompt, which is still to be added."""
    options = {"aichat": ["-m", f"bench:{model}"], "mods": ["-q", "-m", model], "llm": ["-m", model]}
    return [str(program), *options[name]]


def _ran(*command: str) -> bool:
    print("installing:", *command, file=sys.stderr)
    return subprocess.run(command, stdout=sys.stderr).returncode == 0
