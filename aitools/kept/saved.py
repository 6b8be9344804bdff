"""A saved query is plain SQL, under comments that hold its question and the columns that it needs:

-- Late orders, by carrier
--
-- needs: orders.due DATE, day first
-- needs: orders."net amount" DECIMAL(18,2), decimal comma, in €

SELECT ...
"""

import os
import re
from typing import NamedTuple

from aitools.core.errors import IncompleteError, UsageError
from aitools.core.text import excerpt
from aitools.tables.needs import Need, Needs

_LABEL = "-- needs:"
_NAME = r'\w+|"(?:[^"]|"")+"'
# A type from the file is written into SQL, so it must be one of these.
_TYPE = (
    r"VARCHAR|BOOLEAN|JSON|UUID|INTERVAL|DOUBLE|FLOAT|U?(?:(?:TINY|SMALL|BIG|HUGE)INT|INTEGER)|DATE"
    r"|TIME(?:STAMP)?(?:_[MN]?S| WITH TIME ZONE)?|DECIMAL\((?P<width>[1-9][0-9]?),(?P<scale>[0-9]{1,2})\)"
)
_NEED = rf"(?P<table>{_NAME})(?:\.(?P<column>{_NAME}) +(?P<type>{_TYPE})(?P<spelling>(?:, [^,]+)*))?"
_WIDEST_DECIMAL = 38


class FinalQuery(NamedTuple):
    """A FinalQuery is the SELECT whose rows are the answer, with what it was written for."""

    sql: str
    needs: Needs
    question: str = ""

    def text(self) -> str:
        """Return the query as it is saved."""
        comments = [f"-- {excerpt(line, len(line))}".rstrip() for line in self.question.strip().splitlines()]
        # A line of the question must not be read back as a need.
        comments = [line.replace("-- ", "--  ", 1) if line.startswith(_LABEL) else line for line in comments]
        comments += ["--"] if comments and self.needs else []
        for table, columns in self.needs.items():
            needed = [f"{_spelt(table)}.{_spelt(name)} {need}" for name, need in columns.items()]
            comments += [f"{_LABEL} {line}" for line in needed or [_spelt(table)]]
        return "\n".join([*comments, "", self.sql.strip(), ""]).lstrip()


def parse(text: str, origin: str) -> FinalQuery:
    """Read a saved query, or any other SQL, which then needs nothing. `origin` names it in an error."""
    needs: dict[str, dict[str, Need]] = {}
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.startswith(_LABEL):
            lines.append(line)
            continue
        found = re.fullmatch(_NEED, line.removeprefix(_LABEL).strip())
        if not found or not int(found["scale"] or 0) <= int(found["width"] or 0) <= _WIDEST_DECIMAL:
            raise UsageError(f"{origin}, line {number}: a need is written as '{_LABEL} orders.amount DECIMAL(18,2)'")
        columns = needs.setdefault(_unquoted(found["table"]), {})
        if found["column"]:
            columns[_unquoted(found["column"])] = Need(found["type"], tuple(found["spelling"].split(", ")[1:]))
    return FinalQuery("\n".join(lines), needs)


def require_savable(path: str) -> None:
    """Refuse a path that cannot be written, or that holds something else than a query, such as the data."""
    folder = os.path.dirname(path) or "."
    if os.path.isdir(path) or not path or not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise UsageError(f"cannot save the query as {path!r}, which is no file that you can write")
    if os.path.isfile(path) and not path.lower().endswith(".sql"):
        with open(path, "rb") as file:
            if (start := file.read(len("-- "))) and start != b"-- ":
                raise UsageError(f"--save would overwrite {path}, which holds no query; name another file")


def save(query: FinalQuery, path: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(query.text())
    except OSError as error:
        raise IncompleteError(f"cannot save the query as {path}: {error.strerror}") from None


def _spelt(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else '"' + name.replace('"', '""') + '"'


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
