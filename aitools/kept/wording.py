"""This is what the model is told about kept data.

A small model's share of right answers moves with each of these words.
"""

from collections.abc import Sequence

from aitools.core.messages import FINAL_TOOL, ToolSpec

OUTLIERS = "unusual_rows"  # This is the name of a view.

# These follow the question, since a small model heeds only what it read last.
NOT_SEEN = "(You have seen only an outline and a sample. Query the data, or say that you answer from a sample.{})"
HAS_OUTLIERS = f" The view {OUTLIERS} has any that are unusual."

QUERY = ToolSpec(
    "query_data",
    "Run one read-only DuckDB SELECT over all of the user's data. Let the SQL do the counting and arithmetic."
    f" The view {OUTLIERS} has the rows with a number far from its mean, furthest first.",
    {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]},
)

_OVER_WHOLE = "Run one DuckDB SELECT over the user's data. Use it to count or do arithmetic over more than a few rows."
_WHOLE_NAMES = " What you were shown whole is in {}, with its own column names."
_WHOLE_FILES = " In {}, an added column names each row's file: file, or file_2 if that is taken."
_EARLIER = " A name means the latest table that had it; the one before that is NAME_2, and so on."

CAUTIONS = "\n[On the table {}: {}]"

SEARCH = ToolSpec(
    "search_data",
    "Find the lines or rows that match a regular expression, ignoring case. Gives their numbers and total count.",
    {
        "type": "object",
        "properties": {
            "pattern": {"type": "string"},
            "table": {"type": "string"},
            "context": {"type": "integer", "description": "lines around each"},
            "from_line": {"type": "integer"},
            "to_line": {"type": "integer"},
            "since": {"type": "string", "description": "ISO time"},
            "until": {"type": "string"},
        },
        "required": ["pattern"],
    },
)

PRINT = ToolSpec(
    FINAL_TOOL,
    "Print the whole result of one DuckDB SELECT for the user, however many rows it has, and end your turn."
    " Name its columns well, and add no LIMIT that was not asked for."
    " To print lines of a log or a text, select text alone. Look things up first only if you must.",
    QUERY.parameters,
)
PRINTED = "The rows were printed for the user."  # This is the result of a call, and also the turn's last message.
_ROWS_WANTED = "(Answer with print_rows, or say why the data cannot answer.{})"
_FOR_A_CHART = " For my chart, select a label or a time, and then numbers."
ONE_RESULT = "Only one result can be printed. Join the queries into one, and call print_rows once."
TRY_AGAIN = "\nCorrect the call and try again."
CALL_IT = "Nothing was printed. Call print_rows with that query."


def rows_wanted(output: str | None) -> str:
    """Return the remark that follows a question whose answer is rows."""
    return _ROWS_WANTED.format(_FOR_A_CHART if output == "chart" else "")


def query_tool(whole: Sequence[str], unions: Sequence[str], *, has_kept: bool, has_earlier: bool) -> ToolSpec:
    """Describe `query_data`. No outline names the tables that went `whole`, so the description does.

    The `unions` among those are made of several files.
    """
    description = QUERY.description if has_kept else _OVER_WHOLE
    if whole:
        description += _WHOLE_NAMES.format(("the table " if len(whole) == 1 else "the tables ") + ", ".join(whole))
    if unions:
        description += _WHOLE_FILES.format(", ".join(unions))
    return QUERY._replace(description=description + _EARLIER if has_earlier else description)
