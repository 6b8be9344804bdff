"""Pairs each record that the model gets with the user's own, which is what ai-map and ai-grep give back."""

from collections.abc import Iterator

from aitools.core.errors import UsageError
from aitools.pipe.readers.records import Line, Lines, Original, Record, Records, content


def with_originals(found: Records, lines: Lines, unmasked: Iterator[Record] | None) -> Records:
    """`lines` are the input as it came. Cleaning and masking keep the number of lines, so a record knows its own.

    One line of JSON may hold many records, so for JSON the `unmasked` records are needed too.
    """
    head = ""
    if found.head:
        is_fenced = lines.peek(1)[0][1].startswith("```") and not found.head.startswith("```")
        lines.take(is_fenced)
        head = _same_lines(found.head, lines)
    return found._replace(rows=_paired(found, lines, unmasked), original_head=head)


def _paired(found: Records, lines: Lines, unmasked: Iterator[Record] | None) -> Iterator[Record]:
    keeps_blanks = found.kind == "jsonl"
    for record in found.rows:
        for line in lines:
            if line[0] >= record.line:
                lines.give_back([line])
                break
            if keeps_blanks and line[1].isspace():
                yield _blank(line)
        if unmasked is None:
            text = _same_lines(record.text, lines)
            original = Original(record.value if text == record.text else found.parse(text), text)
        elif (own := next(unmasked, None)) and own.line == record.line:
            is_whole = own.text.endswith(("\n", "\r")) or own.value == own.text
            original = Original(own.value, _same_lines(own.text, lines) if is_whole else own.text)
        else:
            raise UsageError(f"line {record.line} is no longer JSON with its secrets masked; use '-i lines'")
        yield record._replace(original=original)
    if keeps_blanks:
        yield from (_blank(line) for line in lines if line[1].isspace())


def _same_lines(text: str, lines: Lines) -> str:
    """As many lines as `text` has, whichever way they end."""
    newlines, returns = content(text).count("\n"), content(text).count("\r")
    taken = []
    for _, line in lines:
        taken.append(line)
        if newlines <= 0 and content(line).count("\r") >= returns:
            break
        newlines, returns = newlines - line.count("\n"), returns - line.count("\r")
    return "".join(taken)


def _blank(line: Line) -> Record:
    """Among JSON Lines, a blank line is no document, but it keeps its place in the output."""
    number, text = line
    return Record("", text, number, Original("", text))
