"""Questions about tables that no model could read."""

import sys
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
