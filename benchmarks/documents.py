"""Questions about documents: the evidence in the first request, the time and memory, and a real model's answers.

    python -m benchmarks.documents evidence FOLDER [--tokens 6000 2000] [--half 1]
    python -m benchmarks.documents speed TREE [--megabytes 30]
    python -m benchmarks.documents embedded MODELS

Each line of a NAME.jsonl in FOLDER has `files` (paths and their texts) and `questions`, each with a `question` and its
`evidence`. An item of evidence has a `file`, and either a `text`, or a first and last of `lines`, or neither if any
part of the file will do. TREE is a folder of Python files. MODELS is the `models` folder of a cache with the embedded
model.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, closing
from itertools import accumulate, count
from pathlib import Path
from typing import Any

from aitools.ask.fitting import Inputs
from aitools.config.presets import LOCAL, PRESETS
from aitools.core.messages import estimate_tokens
from aitools.core.params import resolve
from aitools.documents.excerpts import HEADER
from aitools.input.pipeline import Pipeline
from aitools.kept import document_calls
from aitools.kept.lines import LineTable
from aitools.secrets.masker import Masker
from benchmarks import document_questions, embedded
from benchmarks.bench import HERE, Bench, Contender, serving, table, target

Case = dict[str, Any]  # This is one line of a set.
Spans = dict[str, list[range]]  # For each file, these are the offsets of the characters that a request holds.

_CHUNK = 1000
_REPOSITORY_COMMIT = "3d0a4ac"  # The questions about this repository are not in it yet.
_BARE_INDEX = f"""
import os, sqlite3, sys
db = sqlite3.connect("bare.sqlite")
db.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
db.execute("CREATE VIRTUAL TABLE t USING fts5(x, tokenize=porter)")
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        text = open(os.path.join(folder, name), errors="replace").read()
        chunks = ((text[at : at + {_CHUNK}],) for at in range(0, len(text), {_CHUNK}))
        db.executemany("INSERT INTO t VALUES (?)", chunks)
db.commit()
"""
_QUESTION, _FOLLOW_UP = "where is a failed connection retried?", "and how are the headers of a response parsed?"


class PlainSearch:
    """This is BM25 as FTS5 has it, over chunks of one length. Their headers cost it nothing."""

    def __init__(self, files: dict[str, str]) -> None:
        self._chunks = [
            (name, range(at, min(len(text), at + _CHUNK)))
            for name, text in files.items()
            for at in range(0, len(text), _CHUNK)
        ]
        self._database = sqlite3.connect(":memory:")
        self._database.execute("CREATE VIRTUAL TABLE t USING fts5(x, tokenize = porter)")
        texts = ((files[name][span.start : span.stop],) for name, span in self._chunks)
        self._database.executemany("INSERT INTO t VALUES (?)", texts)

    def spans(self, question: str, characters: int) -> Spans:
        query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
        found: Spans = {}
        for (number,) in self._database.execute("SELECT rowid FROM t WHERE t MATCH ? ORDER BY rank", (query,)):
            name, span = self._chunks[number - 1]
            found.setdefault(name, []).append(span[:characters])
            if (characters := characters - len(span)) <= 0:
                break
        return found


def first_requests(case: Case, tokens: int) -> Iterator[str]:
    """Yield the data of the first request for each question. The files are read and indexed once, as a send does it."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["AITOOLS_HOME"] = f"{scratch}/home"
        for name, text in case["files"].items():
            (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        params = resolve(
            [{"digest_size": tokens, "max_data": 1000, "format": "auto" if len(case["files"]) > 1 else "query"}]
        )
        with closing(Inputs(Pipeline(params, Masker(enabled=False)), None, ["d"])) as inputs:
            written = inputs.write(lambda wanted: wanted, has_tools=True)
            *others, document = (str(piece.content) for piece in written.pieces)
            outline = document[: re.search(HEADER, document).start()]
            databases = [each for each in written.kept.tables.values() if LineTable(each).index.exists()]
            for each in case["questions"]:
                left = tokens - estimate_tokens(outline)
                yield "".join(others) + outline + document_calls.excerpts(databases, each["question"], left, fills=True)


def line_starts(text: str) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in text.split("\n"))]


def spans_of(request: str, files: dict[str, str]) -> Spans:
    """Find each excerpt of a request in its file, at the line that its header names."""
    found: Spans = {}
    headers = [each for each in re.finditer(HEADER, request) if each["file"].removeprefix("d/") in files]
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(request)], strict=True):
        name, shown = header["file"].removeprefix("d/"), request[header.end() : end].partition("\n")[2][:-1]
        start = line_starts(files[name])[int(header["first"]) - 1]
        start = max(start, files[name].find(shown[:_CHUNK], start))  # It may begin inside a long line.
        found.setdefault(name, []).append(range(start, start + len(shown)))
    return found


def share_held(evidence: list[Case], files: dict[str, str], spans: Spans) -> float:
    """Return the share of the evidence's characters that the spans hold, or of its files that they touch."""
    held = total = 0
    for item in evidence:
        text, own = files[item["file"]], spans.get(item["file"], [])
        if "text" in item:
            places = [range(*found.span()) for found in re.finditer(re.escape(item["text"]), text)]
        elif "lines" in item:
            starts = line_starts(text)
            places = [range(starts[item["lines"][0] - 1], starts[min(item["lines"][1], len(starts) - 1)] - 1)]
        else:
            held, total = held + any(spans.get(name) for name in (item["file"], *item.get("or", ()))), total + 1
            continue
        held += max(sum(max(0, min(at.stop, s.stop) - max(at.start, s.start)) for s in own) for at in places)
        total += len(places[0])
    return held / total


def halves(cases: list[Case]) -> list[list[Case]]:
    """Deal a set's lines into two halves, or its questions if it has only one line."""
    if len(cases) > 1:
        return [cases[0::2], cases[1::2]]
    return [[{**cases[0], "questions": cases[0]["questions"][half::2]}] for half in (0, 1)]


def own_sets(meetings: list[Case]) -> Iterator[tuple[str, list[Case]]]:
    packages = []
    for package, questions in document_questions.PACKAGES.items():
        root = Path(importlib.util.find_spec(package).submodule_search_locations[0])
        files = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.py")}
        present = {asked: [name for name in names.split("|") if name in files] for asked, names in questions.items()}
        asked = [{"question": q, "evidence": [{"file": names[0], "or": names[1:]}]} for q, names in present.items()]
        packages.append({"files": files, "questions": asked})
    yield "packages", packages
    remarks: dict[int, list[Case]] = {}
    for number, line, question in document_questions.REMARKS if meetings else ():
        evidence = [{"file": "meeting.txt", "lines": [line, line]}]
        remarks.setdefault(number, []).append({"question": question, "evidence": evidence})
    if remarks:
        yield "remarks", [{**meetings[number], "questions": asked} for number, asked in remarks.items()]


def compared(cases: Iterable[Case], tokens: int) -> tuple[object, ...]:
    ours, plain, sizes = [], [], []
    for case in cases:
        files, search = case["files"], PlainSearch(case["files"])
        for each, request in zip(case["questions"], first_requests(case, tokens), strict=True):
            ours.append(share_held(each["evidence"], files, spans_of(request, files)))
            plain.append(share_held(each["evidence"], files, search.spans(each["question"], len(request))))
            sizes.append(len(request))
    missed, plain_missed = 1 - statistics.mean(ours), 1 - statistics.mean(plain)
    ratio = f"{missed / plain_missed:.2f}x" if plain_missed else ""
    return len(ours), f"{statistics.mean(sizes):,.0f}", f"{missed:.1%}", f"{plain_missed:.1%}", ratio


def evidence(given: argparse.Namespace) -> None:
    sets = {path.stem: list(map(json.loads, path.open())) for path in sorted(given.folder.glob("*.jsonl"))}
    parts = [(f"{name}, half {at}", half) for name in sets for at, half in enumerate(halves(sets[name]), 1)]
    if given.half:
        parts = parts[given.half - 1 :: 2]
    else:
        parts += own_sets(sets.get("meetings", []))
    for tokens in given.tokens:
        rows = [(name, *compared(cases, tokens)) for name, cases in parts]
        table(
            f"Evidence missed in {tokens:,} tokens", ["Set", "Questions", "Characters", "Ours", "BM25", "Ratio"], rows
        )


def copy_tree(source: Path, folder: Path, size: int) -> None:
    """Copy `size` bytes of Python files, going through them again if there are too few."""
    for copy in count():
        for path in sorted(source.rglob("*.py")):
            (to := folder / f"copy{copy}" / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, to)
            if (size := size - to.stat().st_size) <= 0:
                return


def speed(given: argparse.Namespace) -> None:
    with serving({}, 1) as bench:
        rows, found = [], {}
        for megabytes, rounds in ((given.megabytes // 10, 5), (given.megabytes, 3), (given.megabytes * 10, 1)):
            copy_tree(given.tree, tree := bench.folder / "tree", megabytes * 10**6)
            found[megabytes] = bench.race(list(_contenders(bench)), rounds, warm=False)
            for name, each in found[megabytes].items():
                rows.append(
                    (f"{megabytes} MB", name, f"{each.seconds:.2f} s", f"{each.cpu:.2f} s", f"{each.megabytes:.0f} MB")
                )
            shutil.rmtree(tree)
        _, usual, large = found.values()
        notes = [
            target("The first question's CPU against FTS5 alone", usual["ai-send"].cpu / usual["FTS5"].cpu, most=3),
            target("A follow-up's CPU against a plain send", usual["Follow-up"].cpu / usual["Plain send"].cpu, most=3),
            target("CPU for ten times the text", large["ai-send"].cpu / usual["ai-send"].cpu, most=10),
        ]
        table("A source tree", ["Text", "", "Time", "CPU", "Peak memory"], rows, "\n".join(notes))


def _contenders(bench: Bench) -> Iterator[Contender]:
    first, later = bench.home(), bench.home()
    bench.do(later, "ai-send", _QUESTION, "tree")
    bare, library = (
        bench.folder / "bare.sqlite",
        f"import aitools; print(aitools.complete({_QUESTION!r}, attachments=['tree']).text)",
    )
    yield Contender(
        "FTS5",
        [sys.executable, "-c", _BARE_INDEX, "tree"],
        first,
        prints="",
        before=lambda: bare.unlink(missing_ok=True),
    )
    yield Contender(
        "ai-send", ["ai-send", _QUESTION, "tree"], first, before=lambda: bench.do(first, "ai-reset", "--purge")
    )
    yield Contender("The library", [sys.executable, "-c", library], bench.home())
    yield Contender("Follow-up", ["ai-send", _FOLLOW_UP], later)
    yield Contender("Plain send", ["ai-send", _FOLLOW_UP], bench.home())


def is_cited_truly(answer: str, pattern: str) -> bool:
    """Tell whether an answer cites a range of lines that holds the evidence."""
    for name, first, last in re.findall(r"([\w./-]+):(\d+)(?:-(\d+))?", answer):
        lines = Path(name).read_text().split("\n") if Path(name).is_file() else []
        if re.search(pattern, " ".join(lines[int(first) - 1 : int(last or first)])):
            return True
    return False


def answers(given: argparse.Namespace) -> None:
    models = given.models.absolute()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder, chdir(folder):
        bench = embedded.Bench(Path(home), models, PRESETS[LOCAL].model)
        archive = f"git -C '{HERE.parent}' archive --prefix repo/ {_REPOSITORY_COMMIT} | tar x"
        subprocess.run(f"MANWIDTH=80 man bash > bash.txt && {archive}", shell=True, check=True)
        right = cited = 0
        try:
            for path, questions in (("bash.txt", document_questions.MANUAL), ("repo", document_questions.REPOSITORY)):
                for question, wanted, proof in questions:
                    answer, _, seconds = bench.run("ai-send", "--temp", question, path)
                    is_right = bool(re.search(wanted, re.sub(r":\d+(-\d+)?", "", answer)))
                    is_cited = is_right and is_cited_truly(answer, proof)
                    right, cited = right + is_right, cited + is_cited
                    print(f"{question} ({seconds:.0f} s; right: {is_right}; cited: {is_cited})\n{answer}\n", flush=True)
        finally:
            bench.run("ai-provider", "stop")
        print(f"{right} are right, and {cited} of those have a true citation.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    measures = parser.add_subparsers(required=True)
    for name, measure, path in (
        ("evidence", evidence, "folder"),
        ("speed", speed, "tree"),
        ("embedded", answers, "models"),
    ):
        measures.add_parser(name).set_defaults(measure=measure)
        measures.choices[name].add_argument(path, type=Path)
    measures.choices["evidence"].add_argument("--tokens", type=int, nargs="+", default=[6000, 2000])
    measures.choices["evidence"].add_argument("--half", type=int, choices=[1, 2], help="measure only this half")
    measures.choices["speed"].add_argument("--megabytes", type=int, default=30)
    given = parser.parse_args()
    given.measure(given)


if __name__ == "__main__":
    main()
