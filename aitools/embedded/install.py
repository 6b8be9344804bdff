"""This module finds the GGUF file behind a `local:` name, and makes it if need be.

A model is put together in a work folder, under a lock, and renamed into place. So whatever is in place is whole.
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
    """The default model, and those from the hub that are ready."""
    ready = (unquote(folder.name) for folder in sorted(_root().glob("[!.]*%2F*")))
    return list(dict.fromkeys([str(PRESETS[LOCAL].model), *ready]))


def find(model: str) -> Path | None:
    """The model's file, if nothing has to be downloaded or converted."""
    if os.path.isabs(model):
        if not os.path.exists(model):
            raise UsageError(f"there is no model at {model}; write local:FILE.gguf or local:OWNER/REPO")
        if own := _gguf_in(Path(model)) if os.path.isdir(model) else Path(model):
            return own
    return _gguf_in(_place(model))


def prepare(model: str, notify: Notify) -> Path:
    if path := find(model):
        return path
    place = _place(model)
    work = place.with_name(f".{place.name}.work")
    if work.exists():
        notify(Notice("note", f"{model} is partly prepared; waiting for any other process that is at it"))
    with files.lock(place.with_name(f".{place.name}.lock")), files.writing(place):
        if not find(model):
            _make(model, work, notify).rename(place)
        shutil.rmtree(work, ignore_errors=True)
    return prepare(model, notify)


def _make(model: str, work: Path, notify: Notify) -> Path:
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
    shutil.rmtree(_place(model), ignore_errors=True)  # a folder whose file was deleted
    return made


def _root() -> Path:
    return files.cache_dir() / "models"


def _place(model: str) -> Path:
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
