"""This is what the model is told about kept data.

A small model's share of right answers moves with each of these words.
"""

from aitools.core.messages import ToolSpec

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

EARLIER = " A name means the latest table that had it; the one before that is NAME_2, and so on."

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
