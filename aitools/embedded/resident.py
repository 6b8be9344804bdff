"""One process holds the embedded model, and commands find, start and stop it here.

Commands and that process meet in a private folder, through files and locks that the kernel frees when a holder dies.
No process id is kept, so none can be stale.
"""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from aitools.config import files
from aitools.config.files import Lock
from aitools.config.presets import LOCAL
from aitools.core import codec
from aitools.core.errors import TemporaryError, UsageError, missing_extra
from aitools.core.events import Notice, Notify
from aitools.process import callers

SOCKET = "http.sock"
LOADED = "loaded.json"  # It says what is loaded. Its mtime is when to unload that, and removing it ends the process.
ALIVE = "alive.lock"  # The process holds it for as long as it lives.
BUSY = "busy.lock"  # Each request shares it, and whoever ends or replaces an idle process holds it alone.
HELD = "held.lock"  # The commands whose keep_alive is 0 share it between their requests.
POLL_SECONDS = 0.1

_STARTING = "starting.lock"
_STOP_SECONDS = 60  # A process that is still loading finishes that first.
_MAX_SOCKET_PATH = 103  # macOS allows no more bytes.
_FOLDER_PREFIX = "model-"
# The process gets only these variables, so it holds no key. GPU drivers keep their caches under HOME and TMPDIR.
_PASSED_NAMES = ("HOME", "TMPDIR", "PYTHONHOME")
_PASSED_PREFIXES = ("OMP_", "GOMP_", "GGML_", "CUDA_", "HIP_", "VK_", "LD_", "DYLD_")
# This starts its arguments and ends, so that the command is left with no child to wait for. A fork alone would not
# do, since macOS does not let a forked process use Metal until it has called exec.
_LAUNCHER = "import os, sys; os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)"
_TRACEBACK_LINES = (" ", "Traceback", "Current thread", "Thread 0x", "Stack (", "Extension modules")
_LLAMA_ERROR = r"(?m)^[\d.]+ E (.+)"  # An example is "0.00.022.051 E llama_model_load: error loading model: ..."
_CAUSE_LINES = 2


class Load(NamedTuple):
    """A Load says what a process has loaded. A process that differs in any of it is replaced."""

    path: str
    window: int
    stamps: list[str]

    @classmethod
    def of(cls, path: Path, window: int) -> "Load":
        """Describe a load, with stamps that change when the model, aitools or llama.cpp is installed again."""
        return cls(str(path), window, [_stamp(each) for each in (path, __file__, library())])


class Resident:
    """A Resident is the model's process, as one command sees it. Many threads may share it."""

    def __init__(self, path: Path, window: int, keep_alive: float, notify: Notify) -> None:
        self._path, self._window, self._keep_alive, self._notify = path, window, keep_alive, notify
        self._folder = _folder()
        self._held: list[Lock] = []

    @contextmanager
    def use(self, timeout: float) -> Iterator[None]:
        """See that a process has this model, and keep it loaded meanwhile."""
        _make_private(self._folder)
        if not self._keep_alive and not self._held:  # Without this, a job would load the model for each request.
            self._held.append(Lock(self._folder / HELD))
            self._held[-1].acquire(shared=True)
        with Lock(self._folder / BUSY) as busy:
            self._wait_until_loaded(busy, time.monotonic() + timeout)
            self._extend()
            try:
                yield
            finally:
                self._extend()

    def close(self) -> None:
        """End the process if only this command was keeping it."""
        held, self._held = self._held, []
        for lock in held:
            lock.close()
        if held:
            with Lock(self._folder / BUSY) as busy:
                if is_due(self._folder) and busy.try_acquire():
                    stop()

    def _wait_until_loaded(self, busy: Lock, deadline: float) -> None:
        """Load the model if need be, and take a share of `busy`. Another model is replaced only once it is idle."""
        if self._is_loaded_for(busy):
            return
        try:
            with files.lock(self._folder / _STARTING):
                while not self._is_loaded_for(busy):
                    if not _is_running(self._folder) or busy.try_acquire():
                        stop()
                        busy.acquire(shared=True)
                        self._start()
                    elif time.monotonic() < deadline:
                        self._notify(Notice("progress", "waiting for a command that uses another model or window"))
                        time.sleep(POLL_SECONDS)
                    else:
                        raise TemporaryError(
                            "timed out: another command is using the embedded model's process for another model or "
                            "window\nTry again later, or end that with 'ai-provider stop'."
                        )
        finally:
            self._notify(Notice("progress", ""))

    def _is_loaded_for(self, busy: Lock) -> bool:
        """Tell whether the model is loaded, and if so keep a share of `busy`, so that it stays loaded."""
        busy.acquire(shared=True)
        if self._is_loaded():
            return True
        busy.release()
        return False

    @property
    def _load(self) -> Load:
        return Load.of(self._path, self._window)

    def _is_loaded(self) -> bool:
        return files.read_cached(self._folder / LOADED) == self._load._asdict() and _is_running(self._folder)

    def _extend(self) -> None:
        """Put off the unloading until `keep_alive` from now."""
        until = time.time() + self._keep_alive
        with suppress(FileNotFoundError):  # The process was stopped.
            os.utime(self._folder / LOADED, (until, until))

    def _start(self) -> None:
        """Start the process, and wait until it has loaded the model or failed to."""
        import signal
        import subprocess

        _remove_foreign_folders(self._folder)
        env = {
            name: os.environ[name] for name in os.environ if name in _PASSED_NAMES or name.startswith(_PASSED_PREFIXES)
        }
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        server = [sys.executable, "-P", "-m", f"{__package__}.server", codec.dumps(self._load._asdict())]
        with subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", _LAUNCHER, *server],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            env=env,
            start_new_session=True,
        ) as process:
            try:
                output = None
                while output is None:
                    self._notify(Notice("progress", "loading the model"))
                    with suppress(subprocess.TimeoutExpired):
                        output = process.communicate(timeout=0.5)[0].decode(errors="replace")
            except BaseException:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        if not self._is_loaded():
            raise UsageError(f"cannot load the embedded model: {_cause(output)}\nThe model's file is {self._path}.")


def _cause(output: str) -> str:
    """Say why the process ended, from what it wrote while it was loading."""
    lines = [line for line in output.splitlines() if line and not line.startswith(_TRACEBACK_LINES)]
    # Each of llama.cpp's layers repeats that it failed, so its first errors say most. A crash has the last word.
    causes = re.findall(_LLAMA_ERROR, output)[:_CAUSE_LINES] or lines[-_CAUSE_LINES:]
    return "; ".join(causes) or "its process was killed, perhaps for lack of memory; try a smaller context_window"


def library() -> str:
    """Return the path of llama.cpp's package without importing it, which takes too long for a command."""
    spec = find_spec("xllamacpp")
    if not spec or not spec.origin:
        raise missing_extra(LOCAL, "the embedded model")
    return spec.origin


def stop() -> bool:
    """End the process, wait until it is gone, and tell whether there was one."""
    folder = _folder()
    if not folder.exists() or not _is_running(folder):
        return False
    deadline = time.monotonic() + _STOP_SECONDS
    while _is_running(folder):
        if time.monotonic() > deadline:
            raise TemporaryError(f"the embedded model's process does not end; kill '{__package__}.server'")
        files.remove(folder / LOADED)
        time.sleep(POLL_SECONDS / 5)
    return True


@contextmanager
def socket_path() -> Iterator[str]:
    """Give a path to the socket within the limit of about 100 bytes. Linux has a short name for any open folder."""
    folder = _folder()
    if len(os.fsencode(folder / SOCKET)) <= _MAX_SOCKET_PATH:
        yield str(folder / SOCKET)
        return
    if sys.platform != "linux":
        raise UsageError(f"the path of {folder} is too long for a socket; set AITOOLS_HOME to a shorter one")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def is_due(folder: Path) -> bool:
    """Tell whether nobody wants the model to stay any longer."""
    with suppress(FileNotFoundError):
        if (folder / LOADED).stat().st_mtime > time.time():
            return False
    with Lock(folder / HELD) as held:
        return held.try_acquire()


def _stamp(file: Path | str) -> str:
    with suppress(OSError):
        status = os.stat(file)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    return "gone"


def _is_running(folder: Path) -> bool:
    with Lock(folder / ALIVE) as alive:
        return not alive.try_acquire(shared=True)


def _folder() -> Path:
    """Return the folder for this host and user. Hosts may share a home folder, and so may a user and their sudo."""
    owner = f"{callers.namespace()} {os.geteuid()}"
    return files.state_dir() / f"{_FOLDER_PREFIX}{crc32(os.fsencode(owner)):08x}"


def _remove_foreign_folders(own: Path) -> None:
    """Remove the folders that earlier boots left behind. One that is in use has a file with a recent time."""
    import shutil

    oldest = time.time() - callers.FOREIGN_SECONDS
    for folder in own.parent.glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            if folder != own and all(path.stat().st_mtime < oldest for path in (folder, *folder.iterdir())):
                shutil.rmtree(folder)


def _make_private(folder: Path) -> None:
    """Make the folder private. Only that keeps other users from the socket, and from replacing it with their own."""
    with files.writing(folder):
        files.make_folder(folder)
        status = folder.lstat()
        if status.st_uid != os.geteuid():
            raise UsageError(f"{folder} belongs to another user; remove it, or set AITOOLS_HOME elsewhere")
        if status.st_mode & 0o077:
            folder.chmod(0o700)
