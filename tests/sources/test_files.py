import bz2
import contextlib
import gzip
import lzma
import os
import random
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest

from aitools.core.errors import LimitError, UsageError
from aitools.sources import archives, trees
from tests.sources.made import PNG, contents, finder, read, tarred, zipped

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
PACKERS = {"zip": zipped, "tar": tarred, "tgz": lambda files: tarred(files, "w:gz")}
ROWS = b"".join(b"%d,%d\n" % (number, number * number) for number in range(3000))


def pieces(content, size):
    return (content[start : start + size] for start in range(0, len(content), size))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_members_are_one_stream_from_a_file_or_a_pipe(write, suffix):
    content = COMPRESSORS[suffix](b"a,b\n") + COMPRESSORS[suffix](b"") + COMPRESSORS[suffix](ROWS) + bytes(8)
    [source] = finder().find(write(f"t.csv.{suffix}", content))
    assert (source.path, source.format, source.size) == ("t.csv", "csv", len(content))
    assert b"".join(source.chunks()) == b"".join(source.chunks()) == b"a,b\n" + ROWS
    for size in (1, 7, 5000):
        assert contents(finder().stream(pieces(content, size))) == {"stdin": "a,b\n" + ROWS.decode()}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("spoil", [lambda good: good[:-3], lambda good: good[:20], lambda good: good + b"plain text\n"])
def test_a_damaged_compressed_file_is_named(write, suffix, spoil):
    with pytest.raises(UsageError, match=rf"cannot read t\.{suffix}: it is damaged"):
        read(write(f"t.{suffix}", spoil(COMPRESSORS[suffix](ROWS))))


def test_a_long_stream_is_whole_and_its_damage_is_found(write):
    text = random.Random(1).randbytes(1 << 20).hex().encode() * 6
    content = gzip.compress(text, 1)
    assert read(write("a.gz", content)) == {"a": text.decode()}
    with pytest.raises(UsageError, match="damaged"):
        read(write("b.gz", content[:-8] + bytes(8)))


@pytest.mark.parametrize("start", [b"", random.Random(1).randbytes(50_000).hex().encode()], ids=["bare", "disguised"])
def test_a_bomb_is_refused_before_most_of_it_is_passed_on(write, start):
    content = gzip.compress(start * 2) + gzip.compress(b"a\n" * (1 << 19)) * 101
    passed = 0
    with pytest.raises(LimitError, match=r"b\.gz.*max_kept"):
        for chunk in finder(max_kept=100 << 20).find(write("b.gz", content))[0].chunks():
            passed += len(chunk)
    assert passed <= (30 << 20 if start else 0)


def test_a_piped_bomb_is_refused_at_once_and_what_only_looks_like_one_is_whole():
    content = gzip.compress(b"a\n" * (1 << 19)) * 30
    with pytest.raises(LimitError, match="max_kept"):
        finder(max_kept=29 << 20).stream(pieces(content, 5000))
    [source] = finder(max_kept=30 << 20).stream(pieces(content, 5000))
    assert sum(map(len, source.chunks())) == 30 << 20


def test_the_limit_is_on_all_that_is_unpacked_and_a_second_reading_does_not_count(write):
    for name in "abc":
        write(f"logs/{name}.gz", gzip.compress(ROWS))
    sources = finder(max_kept=3 * len(ROWS)).find("logs")
    assert contents(sources) == contents(sources)
    with pytest.raises(LimitError):
        read("logs", max_kept=3 * len(ROWS) - 1)


def test_a_live_pipe_is_not_read_past_its_first_line():
    def live():
        yield b"P"
        yield b"\n"
        raise AssertionError("waited")

    [source] = finder().stream(live())
    assert (source.format, source.identity, next(source.chunks())) == ("text", None, b"P\n")


def test_many_files_are_read_side_by_side_with_few_descriptors(write):
    for number in range(300):
        write(f"logs/{number}.log", b"%d\n" % number * 40_000)
    before = len(os.listdir("/dev/fd"))
    readers = [source.chunks() for source in finder().find("logs")]
    firsts = [next(reader) for reader in readers]
    assert len(os.listdir("/dev/fd")) - before <= 64
    whole = [first + b"".join(reader) for first, reader in zip(firsts, readers, strict=True)]
    assert whole == [b"%d\n" % number * 40_000 for number in range(300)]


def test_an_identity_is_never_that_of_other_content(write):
    seen = {}
    for number in range(30):
        write("t.csv", f"{number:02}")
        os.utime("t.csv", (0, 0))
        time.sleep(0.03 if number % 10 == 9 else 0)
        if identity := finder().find("t.csv")[0].identity:
            assert seen.setdefault(identity, number) == number
    assert finder().find("t.csv")[0].identity in seen


TREE = {
    ".env": "hidden",
    ".cache/a.txt": "hidden",
    ".gitignore": "*.tmp\nbuild/\n!.env\n",
    "a.tmp": "ignored",
    "build/out.txt": "ignored",
    "day10.csv": "ten",
    "day2.csv": "two",
    "empty.py": "",
    "lib.jar": zipped({"a.txt": "binary"}),
    "logo.png": PNG,
    "program": b"\x7fELF\0\0",
    "sub/.gitignore": "!kept.tmp\n",
    "sub/kept.tmp": "kept",
    "sub/old.log.gz": gzip.compress(b"old"),
}


@pytest.mark.parametrize("packing", ["folder", *PACKERS])
def test_a_folder_and_an_archive_leave_out_the_same(write, packing):
    if packing == "folder":
        for name, content in TREE.items():
            write(f"top/{name}", content)
    else:
        write("top", PACKERS[packing](TREE))
    notices = []
    found = read("top", notices.append)
    assert list(found.items()) == [
        ("top/day2.csv", "two"),
        ("top/day10.csv", "ten"),
        ("top/sub/kept.tmp", "kept"),
        ("top/sub/old.log", "old"),
    ]
    counts = "2 binary files, 1 empty file, 1 git-ignored file, 1 git-ignored folder, 3 hidden files, 1 hidden folder"
    assert [notice.text for notice in notices] == [f"top: left out {counts}, 1 image"]
    assert "top/logo.png" in [source.path for source in finder(takes_images=True).find("top")]


def test_links_and_special_files_are_never_opened(write):
    write("outside/key.txt", "outside")
    write("top/.env", "hidden")
    write("top/a.txt", "a")
    os.symlink("../outside", "top/folder")
    os.symlink("../outside/key.txt", "top/file.txt")
    os.symlink(".env", "top/env.txt")
    os.mkfifo("top/pipe.txt")
    os.mkfifo("top/.gitignore")
    assert read("top") == read("top/[ap]*.txt") == {"top/a.txt": "a"}
    links = {"a": "a", "hard": (tarfile.LNKTYPE, "a"), "soft": (tarfile.SYMTYPE, "a"), "p": (tarfile.FIFOTYPE, "")}
    assert read(write("t.tar", tarred(links))) == {"t.tar/a": "a", "t.tar/hard": "a"}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_what_is_ignored_is_what_git_ignores(write):
    chance, names = random.Random(2), ["a", "b", "c.log", "d1", "e e", "#f"]
    steps = [*names, "*", "**", "*.log", "?", "[ab]", "[^a]", "d[[:digit:]]", "\\#f", "e\\ e"]
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "config", "core.excludesFile", write("../mine", "mine.txt\n")], check=True)
    write(".git/info/exclude", "local.txt\n")
    write(".gitignore", "/*/above.txt\n")
    for case in range(60):
        for name in ("always.keep", "mine.txt", "local.txt", "above.txt"):
            write(f"{case}/{name}", "x")
        for _ in range(12):
            write(
                "/".join([str(case), *chance.choices(names[:2], k=chance.randrange(3)), chance.choice(names[2:])]), "x"
            )
        for folder in (f"{case}", f"{case}/a"):
            paths = ("/".join(chance.choices(steps, k=chance.choice([1, 1, 2, 3]))) for _ in range(3))
            lines = (chance.choice(["", "", "!", "/"]) + path + chance.choice(["", "", "/", " "]) for path in paths)
            write(f"{folder}/.gitignore", "\r\n".join([*lines, "!always.keep", ""]))
    listed = subprocess.run(["git", "ls-files", "-oz", "--exclude-standard"], capture_output=True, text=True).stdout
    expected = {path for path in listed.split("\0") if path and not path.endswith(".gitignore")}
    assert set(read(".")) == expected
    assert set(read("7")) == {path for path in expected if path.startswith("7/")}


def test_an_existing_path_wins_over_a_pattern_and_nothing_to_read_is_an_error(write):
    write("a1.txt", "one")
    assert read("a[1].txt") == {"a1.txt": "one"}
    assert read(write("a[1].txt", "own")) == {"a[1].txt": "own"}
    assert read(write("empty")) == {}
    write("only/.hidden", "x")
    for argument in ("*.csv", "missing", "only"):
        with pytest.raises(UsageError, match="cannot read"):
            read(argument)


@pytest.mark.parametrize("packing", PACKERS)
def test_archives_nest_and_nothing_is_written_to_their_paths(write, packing, tmp_path):
    inner = PACKERS[packing]({"../../up.txt": "up", f"{tmp_path}/absolute.txt": "absolute"})
    write("t.zip", zipped({"inner.zip": inner}))
    assert sorted(read("t.zip").values()) == ["absolute", "up"]
    assert sorted(contents(finder().stream(pieces(inner, 600))).values()) == ["absolute", "up"]
    assert not [*tmp_path.rglob("up.txt"), *tmp_path.rglob("absolute.txt")]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_every_method_of_zip_is_read(write, method):
    assert read(write("t.zip", zipped({"é.csv": ROWS}, method))) == {"t.zip/é.csv": ROWS.decode()}


@pytest.mark.parametrize("packing", PACKERS)
def test_a_cut_or_spoilt_archive_is_named_and_never_read_in_part(write, packing):
    files = {"a.csv": ROWS[:600], "b.csv": ROWS[:900]}
    content, chance = PACKERS[packing](files), random.Random(3)
    for length in range(300, min(len(content), 3072), 101):
        with pytest.raises(UsageError, match="cannot read t: it is damaged"):
            read(write("t", content[:length]))
    for _ in range(200):
        spoilt = bytearray(content)
        spoilt[chance.randrange(min(len(content), 3072))] = chance.randrange(256)
        with contextlib.suppress(UsageError, LimitError):
            [b"".join(source.chunks()) for source in finder().find(write("t", spoilt))]


def test_an_encrypted_zip_is_named(write):
    content = bytearray(zipped({"a.txt": "text"}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(UsageError, match=r"t\.zip: it is encrypted"):
        read(write("t.zip", content))


@pytest.mark.parametrize("packing", PACKERS)
def test_too_much_too_many_and_too_deep_are_refused(write, packing, monkeypatch):
    pack = PACKERS[packing]
    with pytest.raises(LimitError, match="max_kept"):
        finder(max_kept=100_000).find(write("big", pack({"a": "a" * 60_000, "b": "b" * 60_000})))
    nested = b"text"
    for _ in range(10):
        nested = pack({"inner.zip": nested})
    for content in (nested, pack({"a/" * 200 + "b": "text"})):
        with pytest.raises(LimitError, match="too deeply"):
            read(write("deep", content))
    monkeypatch.setattr(archives, "MAX_FILES", 20)
    monkeypatch.setattr(trees, "MAX_FILES", 20)
    files = {write(f"many/{number % 3}/{number}", "x"): "x" for number in range(21)}
    for argument in ("many", write("packed", pack(files))):
        with pytest.raises(LimitError, match="files"):
            read(argument)
