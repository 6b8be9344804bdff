from decimal import Decimal
from functools import cached_property

import duckdb

from aitools.core import params
from aitools.input.attached import Input
from aitools.input.datasets import Dataset
from aitools.input.pipeline import Pipeline
from aitools.kept.keeper import Keeper, LineTable
from aitools.secrets.masker import Masker


class Loaded:
    """Text that was kept in this process, having arrived in blocks of `lines` lines."""

    def __init__(self, text, lines=1000, budget=1200, **given):
        self.params = params.resolve([params.check_all(given)])
        self.notices = []
        keeper = Keeper(self.params["max_kept"], self.notices.append)
        every = [f"{line}\n" for line in text.split("\n")]
        every[-1] = every[-1][:-1]
        blocks = ("".join(every[at : at + lines]) for at in range(0, len(every), lines))
        item = Input(None, text, Pipeline(self.params, Masker(False)))
        item.blocks = lambda: blocks
        self.outline = keeper.add_table(Dataset("data", [item]), budget)
        self.kept = keeper.kept

    def sql(self, query, table="data"):
        LineTable(self.kept.tables[table]).build(lambda: None)
        with duckdb.connect(str(self.kept.tables[table]), read_only=True) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            return connection.sql(f"WITH data AS (FROM kept) {query}").fetchall()

    @cached_property
    def types(self):
        return {row[0]: row[1] for row in self.sql("FROM (DESCRIBE kept)")}


def decimals(*texts):
    return [None if text is None else Decimal(text) for text in texts]
