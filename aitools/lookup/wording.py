"""What the model is told about kept data. A small model's share of right answers moves with each of these words."""

import re

from aitools.core.messages import ToolSpec

NOT_SEEN = (
    "This is only an outline: you have not seen the data. Call query_data to compute the answer from all of it."
    " If you answer from the rows above, say that they are a sample."
)

QUERY = ToolSpec(
    "query_data",
    "Run one read-only DuckDB SELECT over all of the user's data. Let the SQL do the counting and arithmetic.",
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


def excerpt(text: str, length: int) -> str:
    """The start of `text`, on one line, so that it cannot leave the comment that it stands in."""
    shown = text if len(text) <= length else text[:length] + "..."
    return re.sub(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]", lambda found: repr(found[0])[1:-1], shown)
