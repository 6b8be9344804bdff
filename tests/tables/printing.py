"""Made-up tables, printed as programs print them."""

import csv
import io
from functools import partial


def delimited(rows, delimiter=",", quoting=csv.QUOTE_MINIMAL, end="\n"):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(rows)
    return file.getvalue()


def padded(rows, pad=str.ljust):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[pad(cell, width) for cell, width in zip(row, widths, strict=True)] for row in rows], widths


def aligned(rows, gap="  ", pad=str.ljust, has_rule=False):
    lines, widths = padded(rows, pad)
    lines[1:1] = [["-" * width for width in widths]] if has_rule else []
    return "".join(gap.join(line).rstrip() + "\n" for line in lines)


def mysql(rows):
    """It prints a cell's bars and line ends as they are."""
    lines, widths = padded(rows)
    rule = "+" + "+".join("-" * (width + 2) for width in widths) + "+\n"
    header, *body = ("| " + " | ".join(line) + " |\n" for line in lines)
    return rule + header + rule + "".join(body) + rule


def psql(rows):
    lines, widths = padded(rows)
    header, *body = (" " + " | ".join(line).rstrip() + "\n" for line in lines)
    return header + "+".join("-" * (width + 2) for width in widths) + "\n" + "".join(body) + f"({len(body)} rows)\n\n"


def markdown(rows):
    header, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)
    return header + "|---" * len(rows[0]) + "|\n" + "".join(body)


PRINTERS = {
    "csv": delimited,
    "quoted": partial(delimited, quoting=csv.QUOTE_ALL, end="\r\n"),
    "semicolons": partial(delimited, delimiter=";"),
    "tsv": partial(delimited, delimiter="\t"),
    "aligned": aligned,
    "right-aligned": partial(aligned, pad=str.rjust),
    "underlined": partial(aligned, has_rule=True),
    "mysql": mysql,
    "psql": psql,
    "markdown": markdown,
}
DELIMITED = ["csv", "quoted", "semicolons", "tsv"]
