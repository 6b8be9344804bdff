"""A question about a table that no model could read."""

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
    connection.sql("CREATE TABLE t AS FROM read_csv('t.csv', sample_size = -1)")
"""


def large_table(bench: Bench) -> None:
    rows, seconds = [], []
    for megabytes in (bench.scaled(100), bench.scaled(1000)):
        path, env = bench.folder / "t.csv", bench.home()
        writing = f"COPY ({_ROWS.format(megabytes * _ROWS_PER_MB)}) TO 't.csv'"
        bench.do(env, sys.executable, "-c", f"import duckdb; duckdb.sql({writing!r})")
        size = f"{path.stat().st_size / 1e6:,.0f} MB"
        bare = bench.run(Contender("DuckDB", [sys.executable, "-c", _BARE], env, prints=""))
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
