"""Each terminal's and job's active chat and thread. Positions are files on this host, never in a store."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from aitools.config import files, paths, session
from aitools.core import codec
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.store import choose

_FOREIGN_SECONDS = 30 * 86400  # whether another host's session lives cannot be seen from here


class Position:
    """This process's position. Unless `settle` is false, a new one is written down, so that others cannot move it."""

    def __init__(self, *, settle: bool = True) -> None:
        store = os.environ.get(choose.VARIABLE, "")
        self._folder = paths.state_dir() / "positions" / f"{crc32(os.fsencode(store)):08x}"
        self._host = f"{crc32(os.fsencode(os.uname().nodename)):08x}"
        sid = os.getsid(0)
        self._path = self._folder / f"{self._host}-{sid}.json"
        started = session.started(sid)
        stored = files.read_cached(self._path)
        # With its leader gone, as under nohup, a session keeps its position: its id cannot be reused while it lives.
        if stored and stored.keys() >= {"chat", "threads", "kind"} and started in (None, stored.get("started")):
            self._place = stored
        else:
            self._place = self._start(session.kind(sid), f"{self._path.stem} {started or time.time()}")
            self._place["started"] = started
            if settle:
                self._clean_up()
                files.write_cached(self._path, self._place)

    @property
    def chat(self) -> str:
        return str(self._place["chat"])

    def thread(self, chat: str) -> str:
        return str(self._place["threads"].get(chat, MAIN_THREAD))

    def choose(self, chat: str, thread: str | None) -> None:
        """Make a chat active. With no thread named, `default` stays on this position's own."""
        self._place["chat"] = chat
        self.follow(chat, thread or (self.thread(chat) if chat == DEFAULT_CHAT else MAIN_THREAD))
        if self._place["kind"] == "terminal":
            _write(self._folder / "terminal.json", {"chat": chat, "threads": {}})

    def follow(self, chat: str, thread: str) -> None:
        """Make a thread the current one of its chat."""
        self._place["threads"][chat] = thread
        _write(self._path, self._place)
        if self._place["kind"] == "other":
            _write(self._folder / "other.json", self._place)

    def redirect(self, old: str, new: str | None) -> None:
        """Move every position on this host along with a renamed chat, or off a removed one."""
        for path in self._folder.glob("*.json"):
            place = files.read_cached(path) or {}
            threads = place.get("threads", {})
            if place.get("chat") == old or old in threads:
                thread = threads.get(old) if old == DEFAULT_CHAT else threads.pop(old, None)
                threads.update({new: thread} if new and thread else {})
                _write(path, place | {"chat": (new or DEFAULT_CHAT) if place["chat"] == old else place["chat"]})

    def _start(self, kind: session.Kind, identity: str) -> dict[str, Any]:
        last = files.read_cached(self._folder / f"{kind}.json") or {}
        threads = last.get("threads", {})
        if kind != "other":
            from hashlib import sha256

            # Derived, not drawn, so that commands which start together in a new session agree on it.
            threads = {DEFAULT_CHAT: f"{kind}-{sha256(identity.encode()).hexdigest()[:12]}"}
        return {"kind": kind, "chat": last.get("chat", DEFAULT_CHAT), "threads": threads}

    def _clean_up(self) -> None:
        paths = list(self._folder.glob("[0-9a-f]*-*.json"))
        live = {f"{self._host}-{sid}" for sid in session.live_sessions()} if paths else set()
        for path in paths:
            with suppress(OSError):
                is_ours = path.stem.startswith(self._host)
                if path.stem not in live if is_ours else path.stat().st_mtime < time.time() - _FOREIGN_SECONDS:
                    path.unlink()


def _write(path: Path, place: dict[str, Any]) -> None:
    files.write_whole(path, codec.dumpb(place), durable=False)
