"""This process holds the embedded model in llama.cpp's server, on a Unix socket, until nobody wants it.

`resident` starts it in the folder where they meet, and reads its stdout and stderr, which end when the model is loaded.
"""

import faulthandler
import os
import resource
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from aitools.config import files
from aitools.core import codec
from aitools.embedded import gguf_files
from aitools.embedded.resident import ALIVE, BUSY, LOADED, POLL_SECONDS, SOCKET, Load, is_due

_FOLDER = Path()
_ONLY_ERRORS = 1  # This is a level of llama.cpp's log.
_OLD_PROMPTS_MIB = 512  # This holds about 7,000 tokens of the default model, so that conversations can take turns.
_BATCH_PER_THREAD = 16  # A batch takes about a second. Only between batches does it report progress, or stop.
_LEAST_BATCH = 32
_LEAST_THREADS = 4  # With more CPUs than twice this, half are used, since two usually share a core.
_TEMPERATURE = 0.2  # This is for the small models that have a template of ours.
_FLASH_ATTENTION_BATCH = 64  # With smaller batches, plain attention is quicker.
# OpenMP's threads spin while they wait for each other, which is ruinous as soon as anything else wants a core.
_WAITING = {"OMP_WAIT_POLICY": "passive"}


def main() -> None:
    faulthandler.enable()  # The command is not the parent, so only this tells it of a crash.
    os.umask(0o077)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the prompts.
    _alive = files.Lock(Path(ALIVE)).acquire()  # The lock is held for as long as it is referred to.
    load = Load(**codec.loads(sys.argv[1]))
    try:
        for leftover in (LOADED, SOCKET):
            Path(leftover).unlink(missing_ok=True)
        _server = _serve(load)  # It answers for as long as it is referred to.
        files.write_whole(Path(LOADED), codec.dumpb(load._asdict()), locked=True, durable=False)
        _close_output()
        _wait_until_unwanted(load)
    except Exception as error:
        print(str(error).strip() or type(error).__name__, file=sys.stderr, flush=True)
        time.sleep(POLL_SECONDS)  # llama.cpp logs from a thread of its own, which cannot be waited for.
    finally:
        for leftover in (LOADED, SOCKET):
            Path(leftover).unlink(missing_ok=True)
        os._exit(0)  # An orderly end would finish the work in hand first.


def _close_output() -> None:
    """Let the command go on. Nothing that is written later is kept, since it could quote a prompt."""
    with open(os.devnull, "wb") as null:
        for descriptor in (1, 2):
            os.dup2(null.fileno(), descriptor)


def _wait_until_unwanted(load: Load) -> None:
    while os.path.exists(LOADED):
        if _is_unwanted(load):
            with files.Lock(Path(BUSY)) as busy:
                if busy.try_acquire() and _is_unwanted(load):
                    os.unlink(LOADED)  # This is done under the lock, so that no request begins now.
                    return
        time.sleep(POLL_SECONDS)


def _is_unwanted(load: Load) -> bool:
    return Load.of(Path(load.path), load.window) != load or is_due(_FOLDER)


def _serve(load: Load) -> Any:
    """Load the model, and return llama.cpp's server, which answers from threads of its own."""
    os.environ.update(_WAITING | os.environ)
    llama = import_module("xllamacpp")
    options = llama.CommonParams()
    options.model.path, options.n_ctx = load.path, load.window
    options.hostnames = [SOCKET]
    options.verbosity = _ONLY_ERRORS
    options.warmup = options.ui = options.endpoint_slots = False
    options.cache_ram_mib = _OLD_PROMPTS_MIB
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(min(cpus, _LEAST_THREADS), cpus // 2)
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = threads
    if not any(device["type"].name.endswith("GPU") for device in llama.get_device_info()):
        options.n_batch = options.n_ubatch = min(max(_LEAST_BATCH, _BATCH_PER_THREAD * threads), options.n_ubatch)
        if options.n_batch < _FLASH_ATTENTION_BATCH:
            options.flash_attn_type = llama.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
        options.fit_params = False  # It would load the model once more, to share it out among GPUs.
    if family := gguf_files.family_of(gguf_files.read_header(Path(load.path))):
        options.chat_template = family.template()
        options.sampling.temp = _TEMPERATURE
    return llama.Server(options)


if __name__ == "__main__":
    main()
