"""A model on the Hugging Face hub is downloaded as OWNER/REPO, OWNER/REPO:QUANTISATION or OWNER/REPO/FILE.gguf."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm  # type: ignore[import-untyped]

from aitools.config import files
from aitools.core.errors import AitoolsError, RefusedError, StoreError, TemporaryError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.values import show_size
from aitools.embedded import convert, gguf_files

# A ready-made GGUF file is a third of the download, and needs no conversion.
_READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
_LIST_SECONDS = 30


def download(model: str, folder: Path, notify: Notify, *, progress: bool) -> list[str]:
    """Fetch a model into `folder`, and return the names of its GGUF files. There are none if it is safetensors."""
    named = re.fullmatch(r"([\w.-]+/[\w.-]+)(?:[:/](.+))?", model)
    if not named:
        raise UsageError(f"{model!r} is no file or repository; write local:FILE.gguf or local:OWNER/REPO")
    repo, wanted = named[1], named[2] or ""
    huggingface_hub.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    if ready_made := _READY_MADE.get(repo):
        try:
            return _download(ready_made, wanted, folder, notify, progress)
        except RefusedError:
            if wanted:
                raise
            notify(Notice("note", f"the hub does not give out {ready_made}, so the original weights are converted"))
    return _download(repo, wanted, folder, notify, progress)


def _download(repo: str, wanted: str, folder: Path, notify: Notify, progress: bool) -> list[str]:
    with _asking(repo):
        info = huggingface_hub.model_info(repo, files_metadata=True, timeout=_LIST_SECONDS)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": not progress, "leave": False})

    def fetch(names: list[str]) -> None:
        for name in names:
            with _asking(repo):
                huggingface_hub.hf_hub_download(repo, name, revision=info.sha, local_dir=folder, tqdm_class=Bar)

    ggufs = weights = gguf_files.choose(sizes, wanted, repo)
    converted_share = 0.0
    if not ggufs:
        fetch([name for name in convert.DESCRIPTIONS if name in sizes])
        converted_share = convert.describe(folder, repo).family.converted_share  # This may refuse, before the download.
        weights = [name for name in sizes if re.fullmatch(r"model[^/]*\.safetensors", name)]
    for leftover in folder.rglob("*.incomplete"):
        leftover.unlink()
    size = sum(sizes[name] for name in weights)
    fetched = sum(sizes[name] for name in weights if (folder / name).exists())
    _check_room(repo, folder, size * (1 + converted_share) - fetched)
    amount = f" ({show_size(size)})" if size else ""
    notify(Notice("warning", f"downloading {repo}{amount} to {files.cache_dir()}; this happens once"))
    fetch(weights)
    return ggufs


def _check_room(repo: str, folder: Path, needed: float) -> None:
    if shutil.disk_usage(folder).free < needed:
        raise StoreError(f"{repo} needs {show_size(needed)} in {files.cache_dir()}; make room, or set AITOOLS_HOME")


@contextmanager
def _asking(repo: str) -> Iterator[None]:
    """Turn the errors of the hub's client into ours."""
    try:
        yield
    except errors.HFValidationError as error:
        raise UsageError(f"{repo!r} is not the name of a repository; write local:OWNER/REPO") from error
    except AitoolsError:
        raise
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it has.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise RefusedError(
                f"the hub does not give out {repo} (status {status}); check the name, or set HF_TOKEN if it is gated"
            ) from error
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TemporaryError(
            f"cannot download {repo}: {cause}\nCheck the network, and run the command again."
        ) from error
