"""Questions about tables that no model could read."""

import gzip
import shutil
import sys
import zipfile
from itertools import islice
from pathlib import Path

from benchmarks.bench import Bench, Contender, table, target

_ROWS_PER_MB = 13_820
_ROWS = """
SELECT i AS id, DATE '2023-01-01' + (hash(i) % 700)::INT AS day,
  ['North', 'South', 'East', 'West'][1 + (hash(i + 1) % 4)::INT] AS region, 'product ' || hash(i + 2) % 500 AS product,
  'customer' || hash(i + 3) % 200000 || '@example.com' AS customer, 1 + hash(i + 4) % 20 AS units,
  (hash(i + 5) % 100000 / 100)::DECIMAL(9, 2) AS amount
FROM range({}) AS numbers(i)
"""
_BARE = """
import duckdb
with duckdb.connect("bare.duckdb") as connection:
    connection.sql("CREATE TABLE t AS FROM {}")
"""
# Each format has its file, the options that write it, and what reads it with DuckDB alone.
_FORMATS = {
    "CSV": ("t.csv", "FORMAT csv", "read_csv('t.csv', sample_size = -1)"),
    "JSON Lines": ("t.jsonl", "FORMAT json", "read_json('t.jsonl')"),
    "A JSON array": ("t.json", "FORMAT json, ARRAY", "read_json('t.json')"),
    "Parquet": ("t.parquet", "FORMAT parquet", "read_parquet('t.parquet')"),
}
_WIDE_ROWS = 30
_CALAMINE = "import python_calamine as c; c.load_workbook('t.xlsx').get_sheet_by_index(0).to_python()"
_OFFICE = "http://schemas.openxmlformats.org"
_SHEETS, _LINKS = f"{_OFFICE}/spreadsheetml/2006/main", f"{_OFFICE}/officeDocument/2006/relationships"
_LINK = (
    f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">'
    f'<Relationship Id="r" Type="{_LINKS}/%s" Target="%s"/></Relationships>'
)
_WORKBOOK = {
    "_rels/.rels": _LINK % ("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _LINK % ("worksheet", "worksheets/1.xml"),
    "xl/workbook.xml": f'<workbook xmlns="{_SHEETS}" xmlns:r="{_LINKS}">'
    '<sheets><sheet name="Sales" sheetId="1" r:id="r"/></sheets></workbook>',
}


def write_table(bench: Bench, name: str, rows: int) -> Path:
    """Write the generated table in one of the formats."""
    file, options, _ = _FORMATS[name]
    writing = f"COPY ({_ROWS.format(rows)}) TO '{file}' ({options})"
    bench.do(bench.home(), sys.executable, "-c", f"import duckdb; duckdb.sql({writing!r})")
    return bench.folder / file


def _bare(bench: Bench, name: str) -> Contender:
    command = [sys.executable, "-c", _BARE.format(_FORMATS[name][2])]
    database = bench.folder / "bare.duckdb"
    return Contender("DuckDB", command, bench.home(), prints="", before=lambda: database.unlink(missing_ok=True))


def _loading(bench: Bench, name: str, path: Path, *flags: str) -> Contender:
    """A send that loads a file and writes its outline, and asks no model."""
    command = ["ai-send", "--dry-run", "-f", "query", *flags, "which region sold most?"]
    return Contender(name, command, bench.home(), path, prints="CREATE TABLE")


def large_table(bench: Bench) -> None:
    rows, seconds = [], []
    for megabytes in (bench.scaled(100), bench.scaled(1000)):
        path, env = write_table(bench, "CSV", megabytes * _ROWS_PER_MB), bench.home()
        size = f"{path.stat().st_size / 1e6:,.0f} MB"
        bare = bench.run(_bare(bench, "CSV"))
        # The shell gives way to ai-send, so that the peak is that of ai-send or its look-up, whichever is higher.
        asking = "exec ai-send -c default -t main 'which region sold most?' < <(cat t.csv)"
        first = bench.run(Contender("ai-send", ["bash", "-c", asking], env))
        sent = bench.stats()["bytes"]
        again = bench.run(Contender("A follow-up", ["ai-send", "-c", "default", "-t", "main", "and then?"], env))
        found = {"Bare DuckDB, loading it": bare, "ai-send, from a pipe": first, "A follow-up": again}
        rows += [
            (size, name, f"{each.seconds:.2f} s", f"{each.cpu:.2f} s", f"{each.megabytes:.0f} MB")
            for name, each in found.items()
        ]
        seconds.append(first.seconds)
        for made in (path, bench.folder / "bare.duckdb", *Path(env["AITOOLS_HOME"]).rglob("*.duckdb")):
            made.unlink()
    notes = [
        target("Time against bare DuckDB", first.seconds / bare.seconds, most=2),
        target("Peak MB", first.megabytes, most=1000),
        target("Bytes in the second request, which holds the first", sent, most=4000),
        target("Seconds for a follow-up", again.seconds, most=1),
        f"- A tenth of the size takes {seconds[0] / seconds[1]:.2f} of the time.",
    ]
    table("A large table", ["CSV", "", "Time", "CPU", "Peak memory"], rows, "\n".join(notes))


def table_formats(bench: Bench) -> None:
    rows, notes = [], []
    for name in _FORMATS:
        path = write_table(bench, name, bench.scaled(100) * _ROWS_PER_MB)
        ours = [_loading(bench, "masked", path), _loading(bench, "unmasked", path, "-p", "mask_secrets=false")]
        found = bench.race([_bare(bench, name), *ours], 3, warm=False)
        times = [f"{each.seconds:.2f} s ({each.cpu:.2f} s)" for each in found.values()]
        rows.append((name, f"{path.stat().st_size / 1e6:,.0f} MB", *times))
        notes.append(target(f"{name} against bare DuckDB", found["masked"].seconds / found["DuckDB"].seconds, most=2))
        path.unlink()
    header = ["Format", "Size", "Bare DuckDB (CPU)", "ai-send (CPU)", "Without masking (CPU)"]
    table("Loading each format", header, rows, "\n".join(notes))


def wide_table(bench: Bench) -> None:
    cells = ["{}", "{}.25", "word {}", "2024-01-{:02}"]
    contenders = []
    for width in (bench.scaled(300), bench.scaled(3000)):
        header = ",".join(f"column_{index}" for index in range(width))
        body = [
            ",".join(cells[index % len(cells)].format(1 + (row + index) % 28) for index in range(width))
            for row in range(_WIDE_ROWS)
        ]
        path = bench.file(f"wide{width}.csv", (f"{line}\n" for line in [header, *body]))
        contenders.append(_loading(bench, f"{width:,}", path, "-i", "csv"))
    found = bench.race(contenders, 3, warm=False)
    narrow, wide = found.values()
    rows = [(name, f"{each.seconds:.2f} s", f"{each.megabytes:.0f} MB") for name, each in found.items()]
    growth = target("Time for ten times the columns", wide.seconds / narrow.seconds, most=10)
    table(f"A wide table of {_WIDE_ROWS} rows", ["Columns", "Time", "Peak memory"], rows, growth)


def files(bench: Bench) -> None:
    def asking(name: str, path: str) -> Contender:
        command = ["ai-send", "--temp", "-f", "query", "which region sold most?", path]
        return Contender(name, command, bench.home())

    def compare(what: str, ours: Contender, other: Contender) -> None:
        own, base = bench.race([ours, other], 3, warm=False).values()
        rows.append((what, f"{own.seconds:.2f} s", f"{own.megabytes:.0f} MB", other.name, f"{base.seconds:.2f} s"))
        notes.append(target(f"{what} against {other.name}", own.seconds / base.seconds, most=2))

    def bare(name: str, script: str) -> Contender:
        database = bench.folder / "bare.duckdb"
        command = [sys.executable, "-c", script]
        return Contender(name, command, bench.home(), prints="", before=lambda: database.unlink(missing_ok=True))

    rows: list[tuple[str, ...]] = []
    notes: list[str] = []
    count = bench.scaled(1000)
    for kilobytes in (5, 100):
        each = kilobytes * _ROWS_PER_MB // 1000
        folder = _cut(write_table(bench, "CSV", count * each), each)
        compare(f"{count:,} files of {kilobytes} KB", asking("many", folder.name), asking("one file", "t.csv"))
        shutil.rmtree(folder)

    length = bench.scaled(200_000)
    _as_workbook(write_table(bench, "CSV", length))
    compare(f"A workbook of {length:,} rows", asking("ours", "t.xlsx"), bare("python-calamine", _CALAMINE))

    path, megabytes = write_table(bench, "CSV", bench.scaled(1000) * _ROWS_PER_MB), bench.scaled(1000)
    with path.open("rb") as plain, gzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    reading = _BARE.format("read_csv('t.csv.gz', sample_size = -1)")
    compare(f"{megabytes:,} MB as csv.gz", asking("ours", "t.csv.gz"), bare("DuckDB", reading))

    question = Contender(
        "ai-send", ["ai-send", "--new", "-f", "query", "which region sold most?", "t.csv"], bench.home()
    )
    first, second = bench.run(question), bench.run(question)
    what = f"A second question on {megabytes:,} MB"
    rows.append((what, f"{second.seconds:.2f} s", f"{second.megabytes:.0f} MB", "the first", f"{first.seconds:.2f} s"))
    notes.append(target(f"{what} against the first", second.seconds / first.seconds, most=0.1))
    for made in (*bench.folder.glob("t.*"), bench.folder / "bare.duckdb"):
        made.unlink(missing_ok=True)
    shutil.rmtree(question.env["HOME"])
    table("Files as they come", ["", "Time", "Peak memory", "Against", "Its time"], rows, "\n".join(notes))


def _cut(path: Path, rows: int) -> Path:
    """Cut a CSV file into files of so many rows, each with the header, and return their folder."""
    folder = path.with_name("daily")
    folder.mkdir()
    with path.open() as file:
        header = next(file)
        for number, text in enumerate(iter(lambda: "".join(islice(file, rows)), "")):
            (folder / f"day{number}.csv").write_text(header + text)
    return folder


def _as_workbook(path: Path) -> None:
    """Write a CSV file that has no quotes as an xlsx file beside it."""

    def cell(text: str, position: str) -> str:
        if text.replace(".", "").isdigit():
            return f'<c r="{position}"><v>{text}</v></c>'
        return f'<c r="{position}" t="inlineStr"><is><t>{text}</t></is></c>'

    with path.open() as file, zipfile.ZipFile(path.with_suffix(".xlsx"), "w", zipfile.ZIP_DEFLATED) as book:
        for name, content in _WORKBOOK.items():
            book.writestr(name, content)
        with book.open("xl/worksheets/1.xml", "w") as sheet:
            sheet.write(f'<worksheet xmlns="{_SHEETS}"><sheetData>'.encode())
            for number, line in enumerate(file, 1):
                texts = zip("ABCDEFG", line.rstrip().split(","), strict=True)
                cells = (cell(text, f"{letter}{number}") for letter, text in texts)
                sheet.write(f'<row r="{number}">{"".join(cells)}</row>'.encode())
            sheet.write(b"</sheetData></worksheet>")
