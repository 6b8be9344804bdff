"""Runs llama.cpp's server inside this process, where the Chat Completions adapter talks to it over loopback."""

import os
import threading
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from aitools.config.credentials import Key
from aitools.config.presets import LOCAL
from aitools.core.errors import UsageError, missing_extra
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.providers.local import files, header

_WAIT_POLICY = "OMP_WAIT_POLICY"
_DEFAULT_WINDOW = 16384  # memory grows with the window, and many models are trained for far more than a laptop holds


class _Engine(NamedTuple):
    loaded: tuple[Path, int]
    server: Any
    key: Key


_lock = threading.Lock()
_running: list[_Engine] = []  # at most one


def window(model: str, params: Params) -> int | None:
    path = files.find(model)
    return _window(header.read(path), params) if path else None


def serve(model: str, params: Params, notify: Notify) -> tuple[str, Key]:
    """The URL and key of an engine that has this model. An engine with another model gives way."""
    with _lock:
        xllamacpp = _library()
        path = files.prepare(model, notify)
        facts = header.read(path)
        wanted = (path, _window(facts, params))
        if not _running or _running[0].loaded != wanted:
            _running.clear()
            key = Key(os.urandom(24).hex(), "the embedded model")  # other users of this host can reach loopback
            options = _options(xllamacpp.CommonParams(), wanted, facts, key)
            try:
                _running.append(_Engine(wanted, xllamacpp.Server(options), key))
            except RuntimeError as error:
                raise UsageError(
                    f"cannot load {path}: it is damaged, of an unknown kind, or too big for the memory\n"
                    "Try a smaller context_window, or delete the file and fetch it again."
                ) from error
        return f"{_running[0].server.listening_address}/v1", _running[0].key


def _library() -> Any:
    # OpenMP's threads spin while they wait for each other, which is ruinous as soon as anything else wants a core.
    # It reads this variable once, on loading.
    ours = _WAIT_POLICY not in os.environ
    os.environ.setdefault(_WAIT_POLICY, "passive")
    try:
        return import_module("xllamacpp")
    except ImportError as error:
        raise missing_extra(LOCAL, "the embedded model") from error
    finally:
        if ours:
            del os.environ[_WAIT_POLICY]


def _window(facts: header.Header, params: Params) -> int:
    return min(facts.window, int(params["context_window"] or _DEFAULT_WINDOW))


def _options(options: Any, loaded: tuple[Path, int], facts: header.Header, key: Key) -> Any:
    options.model.path, options.n_ctx = str(loaded[0]), loaded[1]
    options.api_keys = [key.value]
    options.verbosity = 0
    options.warmup = options.ui = options.endpoint_slots = False
    options.cache_ram_mib = 0  # by default it keeps up to 8 GiB of old prompts
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = max(min(cpus, 4), cpus // 2)  # two to a core
    if facts.is_smollm:
        options.chat_template = header.smollm_template()
        options.sampling.temp = 0.2  # as its model card advises
    return options
