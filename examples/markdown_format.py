"""A formatter that writes the records as a Markdown table.

ps aux | ai-send -f examples/markdown_format.py "which are unusual?"
"""

from typing import Any


def format(records: list[Any]) -> str:
    rows = [record if isinstance(record, dict) else {"line": record} for record in records]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "".join("| " + " | ".join(map(cell, row)) + " |\n" for row in table)


def cell(value: Any) -> str:
    return str(value).replace("|", "\\|").replace("\n", "<br>")
