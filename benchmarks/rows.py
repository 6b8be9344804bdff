"""A saved query's rows, beside DuckDB alone."""

import sys

from benchmarks.bench import Bench, Contender, table, target
from benchmarks.tables import write_table

_BARE = """import duckdb; duckdb.sql("COPY (FROM 't.csv') TO 'out.csv'")"""
_OURS = "exec ai-query --sql 'FROM t' t.csv > out.csv"


def saved_query(bench: Bench) -> None:
    rows, ratios, peaks = [], [], []
    for count, rounds in ((100, 21), (bench.scaled(2_000_000), 3), (bench.scaled(10_000_000), 1)):
        path, env = write_table(bench, "CSV", count), bench.home()
        contenders = [
            Contender("Bare DuckDB", [sys.executable, "-c", _BARE], env, prints=""),
            Contender("ai-query --sql", ["sh", "-c", _OURS], env, prints=""),
        ]
        found = bench.race(contenders, rounds, warm=rounds > 1)
        rows += [
            (f"{count:,}", name, f"{each.seconds:.2f} s", f"{each.cpu:.2f} s", f"{each.megabytes:.0f} MB")
            for name, each in found.items()
        ]
        bare, ours = found.values()
        ratios.append(ours.seconds / bare.seconds)
        peaks.append(ours.megabytes)
        for made in (path, bench.folder / "out.csv"):
            made.unlink()
    notes = [
        target("A small file against bare DuckDB", ratios[0], most=1.5),
        target("Two million rows against bare DuckDB", ratios[1], most=2),
        target("Peak MB for ten million rows", peaks[2], most=1000),
    ]
    table("A saved query", ["Rows", "", "Time", "CPU", "Peak memory"], rows, "\n".join(notes))
