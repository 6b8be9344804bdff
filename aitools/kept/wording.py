"""This is what the model is told about kept data.

A small model's share of right answers moves with each of these words.
"""

from collections.abc import Sequence

from aitools.core.errors import LimitError
from aitools.core.messages import FINAL_TOOL, ToolSpec

OUTLIERS = "unusual_rows"  # This is the name of a view.

# These follow the question, since a small model heeds only what it read last.
NOT_SEEN = "(You have seen only an outline and a sample. Query the data, or say that you answer from a sample.{})"
HAS_OUTLIERS = f" The view {OUTLIERS} has any that are unusual."

ONLY_PASSAGES = (
    "(You have seen only passages. Search or read on if they do not settle it. Cite FILE:LINE or the page{cite}."
    " If the task needs every word, as a summary does, call needs_whole_input.{tables})"
)
CITE_HEADINGS = ", or for converted lines the heading"
QUERY_TABLES = " Query a table rather than answer from its outline."
MORE_PASSAGES = "These are more passages of the same text."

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

_OVER_LINES = "Run one DuckDB SELECT."
_DOCUMENT_NAMES = " The text is in {}: file, line, text."
DOCUMENT_TABLE = 'CREATE TABLE "{}" (line BIGINT, text VARCHAR, file VARCHAR);\n'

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

_WORDS, _NUMBER = {"type": "string"}, {"type": "integer"}
_SEARCH_TEXT = ToolSpec(
    SEARCH.name,
    "Give `words` for the passages that match best, or a regular expression as `pattern` for each matching line.",
    {"type": "object", "properties": {"words": _WORDS, "pattern": _WORDS, "context": _NUMBER}},
)
_LINE_RANGE = {"file": _WORDS, "from_line": _NUMBER, "to_line": _NUMBER}
READ = ToolSpec("read_data", "Read a range of a file.", {"type": "object", "properties": _LINE_RANGE})
NEEDS_WHOLE = ToolSpec(
    "needs_whole_input",
    "Say that passages cannot do, since the task needs all of the text. This ends your turn.",
    {"type": "object", "properties": {}},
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


def needs_whole_input() -> LimitError:
    return LimitError(
        "the question needs all of the text, and the model can be shown only passages of it.\n"
        "Add --split to have it read in parts."
    )


def document_tools(*, has_pages: bool, has_other_tables: bool) -> list[ToolSpec]:
    """Return the look-ups that a document has beside `query_data`, with no more parameters than can be of use."""
    search, read = _SEARCH_TEXT, READ
    if has_other_tables:
        properties = {"words": _WORDS, **SEARCH.parameters["properties"]}
        search = search._replace(parameters={"type": "object", "properties": properties})
    if has_pages:
        properties = {**_LINE_RANGE, "from_page": _NUMBER, "to_page": _NUMBER}
        read = read._replace(parameters={"type": "object", "properties": properties})
    return [search, read, NEEDS_WHOLE]


def query_tool(
    whole: Sequence[str], unions: Sequence[str], documents: Sequence[str], *, has_outline: bool, has_earlier: bool
) -> ToolSpec:
    """Describe `query_data`. No outline names the tables that went `whole`, nor the `documents`, so this does.

    The `unions` are whole tables that are made of several files.
    """
    description = QUERY.description if has_outline else _OVER_LINES if documents and not whole else _OVER_WHOLE
    if documents:
        description += _DOCUMENT_NAMES.format(("the table " if len(documents) == 1 else "") + ", ".join(documents))
    if whole:
        description += _WHOLE_NAMES.format(("the table " if len(whole) == 1 else "the tables ") + ", ".join(whole))
    if unions:
        description += _WHOLE_FILES.format(", ".join(unions))
    return QUERY._replace(description=description + _EARLIER if has_earlier else description)
