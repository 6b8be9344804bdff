"""Tells a log from other text."""

import re

from aitools.pipe.logs.times import Clock

_LINES = 300
_LEVEL = (
    r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|FATAL|CRITICAL)\b"
    r"|(?i:(?:\[|\b(?:level|severity)\"?[=:] ?\"?)(?:debug|info|notice|warn|error))"
)
_LINE_START = r"(?m)^(?:.*\dZ\]? )?"
_CI_JOB = (
    r"##\[(?:group|section|error)\]|section_start:\d|travis_(?:fold|time):|\[Pipeline\] |Running with gitlab-runner"
)
_BUILD = (
    r"=+ test session starts =|make(?:\[\d+\])?: (?:\*\*\*|Entering)|npm (?:ERR!|error) | +Compiling \S+ v\d|> Task :"
    r"|\[INFO\] Scanning for projects|#\d+ \[internal\] load|=== RUN |\[ *\d+%\] Building "
)


def looks_like_log(start: str) -> bool:
    """Whether the text that begins with `start` is a log. A table with a column of times passes too."""
    lines = [line[:1000] for line in start.split("\n", _LINES)[:_LINES] if line[:1].strip()]
    if len(lines) < 3:
        return False
    clock = Clock()
    marked = sum(clock.read(line) is not None or bool(re.search(_LEVEL, line[:100])) for line in lines)
    return 2 * marked >= len(lines) or is_build(start)


def is_build(text: str) -> bool:
    """Whether the text has the marks of a CI job, a compiler or a test runner."""
    return is_ci_job(text) or re.search(f"{_LINE_START}(?:{_BUILD})", text) is not None


def is_ci_job(text: str) -> bool:
    return re.search(f"{_LINE_START}(?:{_CI_JOB})", text) is not None
