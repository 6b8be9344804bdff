"""The new lines of a watch's files and streams are decoded, cleaned and masked here, and go to the examiner."""

import codecs
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.text import clean
from aitools.input.decode import decode
from aitools.secrets.masker import Masker
from aitools.secrets.patterns import ends_within_key
from aitools.secrets.restore import digests
from aitools.watching import overlap
from aitools.watching.cursor import FileCursor
from aitools.watching.rotations import WatchedLog
from aitools.watching.state import StateFile, WatchState, folder

if TYPE_CHECKING:
    from aitools.watching.findings import Examiner

STREAM = "stdin"
_BLOCK_LINES = 5000
_MOST_SECRETS = 10_000  # The repeats of so many are masked in later runs.
_KEY_BEGIN = "-----BEGIN PRIVATE KEY-----\n"
_LINES_WITH_TIMES = 20  # So many of a stream's first lines show whether it has times.


class StreamInput:
    """A StreamInput is all that a stream gave, held so that it can be read twice, with a digest of each line."""

    def __init__(self, spool: IO[bytes], digests: bytes, is_whole: bool) -> None:
        self._spool, self.digests, self.is_whole = spool, digests, is_whole

    @classmethod
    def of(cls, chunks: Iterable[bytes], spool: IO[bytes], encoding: str | None, key: bytes) -> "StreamInput":
        last = "\n"
        for last in decode(chunks if encoding else _without_nuls(chunks), encoding):
            spool.write(last.encode())
        spool.seek(0)
        return cls(spool, b"".join(overlap.digests_of(spool, key)), last.endswith("\n"))

    @classmethod
    def queued(cls, path: Path) -> "StreamInput":
        from io import BytesIO

        saved = codec.loads(path.read_bytes())
        return cls(BytesIO(saved["text"].encode()), bytes.fromhex(saved["digests"]), saved["is_whole"])

    def queue(self, file: StateFile) -> None:
        """Leave the input, masked, for the next run, since a stream cannot be read again."""
        if self.digests:
            text = "".join(Masker().stream(clean(self.text())))
            saved = {"text": text, "digests": self.digests.hex(), "is_whole": self.is_whole}
            files.write_whole(folder() / f"{file.name}+{time.time_ns()}.queued", codec.dumpb(saved))

    def text(self, wanted: Iterable[bool] | None = None) -> Iterator[str]:
        """Yield all lines, or the wanted ones, in blocks."""
        self._spool.seek(0)
        lines = self._spool if wanted is None else compress(self._spool, wanted)
        while block := b"".join(islice(lines, _BLOCK_LINES)):
            yield block.decode()

    @property
    def has_times(self) -> bool:
        self._spool.seek(0)
        return bool(overlap.A_TIME.search(b"".join(self._spool.readline() for _ in range(_LINES_WITH_TIMES))))


class NewLines:
    """NewLines reads what is new, and moves the state's position. With no new line, there is no `examiner`."""

    def __init__(self, state: WatchState, encoding: str | None, now: float, examine: "Examine") -> None:
        self._state, self._encoding, self._now, self._examine = state, encoding, now, examine
        self.examiner: Examiner | None = None
        self.gaps: list[str] = []
        self.quiet_logs: list[str] = []  # These have no new line.

    @cached_property
    def masker(self) -> Masker:
        return Masker()

    def read_files(self, logs: Sequence[WatchedLog], key: bytes) -> None:
        state = self._state
        logs = [log._replace(former_target=state.targets.get(log.path, "")) for log in logs]
        state.targets = {log.path: log.target for log in logs if log.target}
        cursor = FileCursor(logs, state.marks, key, self._now, self._encoding)
        missing = [log.path for log in logs if log.path not in cursor.written]
        if unseen := [path for path in missing if path not in state.pulses and path not in state.paths]:
            raise UsageError(f"cannot read {unseen[0]}: No such file or directory")
        for log, written in cursor.written.items():
            self._take(log, _decoded(cursor.read(log)), written)
        cursor.finish()
        self.gaps += cursor.gaps
        self.gaps += [f"{path} is missing, and so are its copies." for path in missing if path not in state.missing]
        self.quiet_logs += missing
        state.marks, state.missing = cursor.marks, missing

    def read_streams(self, inputs: Iterable[StreamInput]) -> None:
        self._take(STREAM, (block for each in inputs for block in self._new_in(each)), self._now)

    def _new_in(self, stream: StreamInput) -> Iterator[str]:
        found = overlap.overlap(self._state.seen, stream.digests, has_times=stream.has_times, is_whole=stream.is_whole)
        self._state.seen = found.seen
        if found.has_gap:
            self.gaps.append("The input no longer reaches back to the last run's. Any lines between them are gone.")
        return map(_ended, stream.text(found.is_new))

    def _take(self, log: str, text: Iterator[str], written: float) -> None:
        blocks = clean(text)
        if (first := next(blocks, None)) is None:
            self.quiet_logs.append(log)
            return
        self.examiner = self.examiner or self._examine(self._state, self.masker)
        self.examiner.slice.add(log, self._masked(log, chain([first], blocks)), self._state, written)

    def _masked(self, log: str, blocks: Iterable[str]) -> Iterator[str]:
        """Mask a log's new lines, and note what the next run needs in order to go on with that."""
        state, is_in_key = self._state, False
        lead = [_KEY_BEGIN] if log in state.in_key else []
        for block in islice(self.masker.stream(chain(lead, blocks)), len(lead), None):
            is_in_key = ends_within_key(block.encode(errors="replace"), starts_within=is_in_key)
            if self.masker.count:
                state.secrets = list(dict.fromkeys([*digests(block), *state.secrets]))[:_MOST_SECRETS]
            yield block
        state.in_key = [other for other in state.in_key if other != log] + [log] * is_in_key


Examine = Callable[[WatchState, Masker], "Examiner"]


def _decoded(pieces: Iterable[bytes | str]) -> Iterator[str]:
    """Decode blocks of whole lines, each in the encoding that last came before it. No bad byte may stop a watch."""
    encoding = "utf-8"
    for piece in pieces:
        if isinstance(piece, str):
            encoding = codecs.lookup(piece).name
        elif text := piece.decode(encoding, "backslashreplace").replace("\0", "").replace("\ufeff", ""):
            yield _ended(text)


def _ended(text: str) -> str:
    return text if text.endswith("\n") else f"{text}\n"


def _without_nuls(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Drop the NULs that a crash or a truncation leaves in a log, unless the text begins as UTF-16 does."""
    is_wide = None
    for chunk in filter(None, chunks):
        is_wide = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) if is_wide is None else is_wide
        yield chunk if is_wide else chunk.replace(b"\0", b"")
