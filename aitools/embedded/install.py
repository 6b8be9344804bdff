"""A `local:` name stands for a GGUF file, which is found here, and downloaded or converted if need be.

A model is put together in a work folder, under a lock, and then renamed. So a model that can be found is whole.
"""

import os
import shutil
from pathlib import Path
from urllib.parse import quote, unquote

from aitools.config import files
from aitools.config.presets import LOCAL, PRESETS
from aitools.core.errors import UsageError, missing_extra
from aitools.core.events import Notice, Notify
from aitools.embedded import gguf_files


def known() -> list[str]:
    """Return the default model, and those from the hub that are ready."""
    ready = (unquote(folder.name) for folder in sorted(_root().glob("[!.]*%2F*")))
    return list(dict.fromkeys([str(PRESETS[LOCAL].model), *ready]))


def find(model: str) -> Path | None:
    """Return the model's file, if nothing has to be downloaded or converted."""
    if os.path.isabs(model):
        if not os.path.exists(model):
            raise UsageError(f"there is no model at {model}; write local:FILE.gguf or local:OWNER/REPO")
        if own := _gguf_in(Path(model)) if os.path.isdir(model) else Path(model):
            return own
    return _gguf_in(_folder_of(model))


def prepare(model: str, notify: Notify) -> Path:
    """Return the model's file, after downloading or converting it if need be."""
    if path := find(model):
        return path
    folder = _folder_of(model)
    work = folder.with_name(f".{folder.name}.work")
    if work.exists():
        notify(Notice("note", f"{model} is partly prepared; waiting for any other process that is at it"))
    with files.lock(folder.with_name(f".{folder.name}.lock")), files.writing(folder):
        if not find(model):
            _make(model, work, notify).rename(folder)
        shutil.rmtree(work, ignore_errors=True)
    return prepare(model, notify)


def _make(model: str, work: Path, notify: Notify) -> Path:
    """Download or convert a model within `work`, and return the folder that holds the result."""
    try:
        from aitools.embedded import convert, hub
    except ImportError as error:
        raise missing_extra(LOCAL, "preparing a model") from error
    progress, made = os.isatty(2), work / "made"
    source = Path(model) if os.path.isabs(model) else work / "download"
    shutil.rmtree(made, ignore_errors=True)
    files.make_folder(made)
    files.make_folder(source)
    ggufs = [] if os.path.isabs(model) else hub.download(model, source, notify, progress=progress)
    for name in ggufs:
        (source / name).rename(made / f"{Path(name).stem}.gguf")
    if not ggufs:
        convert.convert(source, made / "model.gguf", model, progress=progress)
    for path in made.iterdir():
        path.chmod(0o600)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    shutil.rmtree(_folder_of(model), ignore_errors=True)  # The user may have deleted only the file in it.
    return made


def _root() -> Path:
    return files.cache_dir() / "models"


def _folder_of(model: str) -> Path:
    """Return the folder in the cache for a model from the hub, or for one converted from the user's folder."""
    if not os.path.isabs(model):
        return _root() / quote(model, safe="")
    import hashlib

    # Weights that were trained again in the same folder are another model.
    stamps = [(str(file), file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*.safetensors"))]
    return _root() / hashlib.sha256(ascii([model, stamps]).encode()).hexdigest()[:16]


def _gguf_in(folder: Path) -> Path | None:
    names = gguf_files.choose(
        {path.name: path.stat().st_size for path in folder.glob("*") if path.is_file()}, "", str(folder)
    )
    return folder / names[0] if names else None
