"""Each line of a log comes once, whatever happens to its files."""

import gzip
import os
import random
import shutil

import pytest

from aitools.watching import overlap
from aitools.watching.cursor import FileCursor, RotationRace
from aitools.watching.rotations import logs_of, stable_paths
from tests.watching.rotating import LogFiles, needs_logrotate


class Log(LogFiles):
    """A log with a reader."""

    def __init__(self, folder, style="timed"):
        super().__init__(folder, style)
        self.read, self.gaps, self.marks = [], [], []

    def cursor(self):
        return FileCursor(logs_of([str(self.path)]), self.marks, b"key", 0)

    def run(self, is_killed=False):
        cursor = self.cursor()
        blocks = [block for log in cursor.written for block in cursor.read(log) if isinstance(block, bytes)]
        cursor.finish()
        if not is_killed:
            self.marks, self.gaps = cursor.marks, self.gaps + cursor.gaps
            self.read += [line for line in b"".join(blocks).decode().splitlines() if not line.startswith("#")]

    def kill(self):
        self.run(is_killed=True)

    def do(self, steps):
        for step in [*steps, "append", "run", "run"]:
            getattr(self, step)()
        assert (self.read, self.gaps) == (self.written, [])


@pytest.mark.parametrize("style", ["timed", "untimed", "header", "same"])
@pytest.mark.parametrize(
    "steps",
    [
        "append",
        "append rename",
        "append rename compress",
        "append rename append rename compress",
        "append copytruncate",
        "append copytruncate grow",
        "replace",
        "half run",
        "append kill rename",
        "rename run compress",
    ],
)
def test_each_line_is_read_once(tmp_path, style, steps):
    Log(tmp_path, style).do(["append", "run", *steps.split()])


@pytest.mark.parametrize("style", ["timed", "untimed", "header"])
@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_rotations_and_kills_gives_each_line_once(tmp_path, seed, style):
    steps = "append append grow half rename copytruncate compress replace run run run kill"
    Log(tmp_path, style).do(random.Random(seed).choices(steps.split(), k=40))


@needs_logrotate
@pytest.mark.parametrize(
    "settings",
    [
        "create",
        "compress nocreate",
        "compress delaycompress",
        "copytruncate compress",
        "copy compress",
        "dateext compress delaycompress",
    ],
)
def test_the_real_logrotate_loses_no_line(tmp_path, settings):
    log, chance = Log(tmp_path), random.Random(0)
    for turn in range(8):
        log.append(12)
        log.logrotate(*settings.split())
        if turn % 2 == 0 or chance.random() < 0.5:
            log.run()
    log.do([])


def test_a_run_between_the_steps_of_a_rotation_repeats_nothing(tmp_path):
    log = Log(tmp_path)
    log.do([])
    log.append()
    (tmp_path / "app.log.1").write_bytes(log.path.read_bytes()[:300])
    log.run()
    shutil.copy(log.path, tmp_path / "app.log.1")
    log.run()
    log.path.unlink()
    log.run()
    (tmp_path / "app.log.1.gz").write_bytes(gzip.compress((tmp_path / "app.log.1").read_bytes())[:40])
    log.do(["run", "compress"])


def test_a_writer_may_go_on_in_the_renamed_file(tmp_path):
    log = Log(tmp_path)
    log.do(["append", "rename", "run"])
    with (tmp_path / "app.log.1").open("a") as file:
        file.write(log.line())
    log.do([])


def test_a_truncation_without_a_copy_is_one_gap(tmp_path):
    log = Log(tmp_path)
    log.do([])
    log.path.write_text(log.line())
    log.run()
    log.run()
    assert (log.read, len(log.gaps)) == (log.written, 1)


def test_a_rotation_during_a_reading_is_noticed(tmp_path):
    log = Log(tmp_path)
    log.append()
    cursor = log.cursor()
    log.rename()
    with pytest.raises(RotationRace):
        list(cursor.read(str(log.path)))


def test_copies_are_told_from_other_logs(tmp_path):
    copies = ["app.log.2.gz", "app.1.log", "app-2026-03-01.log", "app.log-20260302.zst", "app.log"]
    for name in [*copies, "app-1.log", "app.err", "app.log.pid", "apple.log"]:
        (tmp_path / name).write_text("x")
    [log] = logs_of([str(tmp_path / "app.log")])
    assert [os.path.basename(path) for path, _ in log.files()] == copies


def test_a_watch_keeps_its_paths_however_a_pattern_expands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forms = ["app.log", "app.log*", "./app.log app.log.1 app.log.2.gz app.log.bak", "app.log-20260301.gz"]
    assert {tuple(stable_paths(form.split())) for form in forms} == {(str(tmp_path / "app.log"),)}
    assert stable_paths(["web.1.log"]) != stable_paths(["web.2.log"])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("header", [0, 1])
def test_a_window_that_slides_over_a_stream_gives_each_line_once(seed, header):
    chance, seen, end, read = random.Random(seed), overlap.Seen(), 0, []
    lines = [b"line %d" % (number // chance.choice((1, 1, 2)) * 2) for number in range(2000)]
    for run in range(30):
        start = max(0, end - chance.randrange(20, 60)) if seed % 2 else 0
        end += chance.randrange(0 if run else 20, 40)
        window = [b"-- run %d" % run] * header + lines[start:end]
        found = overlap.overlap(seen, b"".join(overlap.digests_of(window, b"k")), has_times=True, is_whole=True)
        read += [line for line, is_new in zip(window, found.is_new, strict=True) if is_new and line[0] != ord("-")]
        seen = found.seen
    assert read == lines[:end]
