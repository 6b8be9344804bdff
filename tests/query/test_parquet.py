"""A Parquet file keeps its rows and types, and gives up no secret, whichever way it is loaded."""

import duckdb
import pytest

import aitools
from aitools.kept import parquet
from tests.query.test_sending import kept

SECRET = "hunter2-Xq9zLm4"
KEY = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n" * 3


@pytest.fixture(params=[10, 1000], ids=["by values", "by rows"])
def loaded(request, ai, monkeypatch):
    """This writes the rows of a query as Parquet, keeps that, and returns what was kept."""
    monkeypatch.setattr(parquet, "_BATCH", request.param)

    def load(query, *values):
        path = ai.folder / "t.parquet"
        duckdb.connect().sql(query, params=values).write_parquet(str(path))
        aitools.Chat.open("work").send("q", data=path)
        [folder] = kept(ai)
        with duckdb.connect(str(folder / "0.duckdb"), read_only=True) as connection:
            return connection.sql("FROM kept").fetchall()

    return load


@pytest.mark.parametrize(
    ("columns", "secret"),
    [
        ("if(range = 40, $1, 'x') AS password", SECRET),
        ("if(range = 40, 'DB_PASSWORD', 'HOST') AS name, if(range = 40, $1, 'x') AS value", SECRET),
        ("if(range = 40, 'see postgres://ann:' || $1 || '@db/x', 'x') AS note", SECRET),
        ("{'password': if(range = 40, $1, 'x')} AS login", SECRET),
        ("if(range = 40, $1, '5')::BIGINT AS password", "48151623420"),
        ("if(range = 40, $1 || '-----END PRIVATE KEY-----', 'x') AS note, 'y' AS other", KEY),
    ],
    ids=["column", "name and value", "in text", "nested", "number", "private key"],
)
def test_a_secret_is_masked_in_its_own_row(loaded, columns, secret):
    rows = loaded(f"SELECT range AS id, {columns} FROM range(50)", secret)
    assert (len(rows), rows[40][0], "MASKED_" in str(rows[40])) == (50, 40, True)
    assert secret.split()[-1] not in str(rows)


def test_odd_text_stays_with_its_row(loaded):
    cells = ['a "b", c', "two\nlines", "two\r\nlines", "", None, "\n", '"', "1,2", "é", "back\rover"] * 3
    rows = loaded("SELECT unnest(range(30)) AS id, unnest($1) AS note, 7 AS input_tokens", cells)
    assert [(number, note and note.split(), count) for number, note, count in rows] == [
        (number, cell.split() if cell else None, 7) for number, cell in enumerate(cells)
    ]
