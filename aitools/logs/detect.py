"""A log is told from other text by its times, its levels or the marks of a build, without loading the digest."""

import re

from aitools.core.text import without_colours
from aitools.logs.times import Clock

_LINES = 300
_TOOL_LINES, _LEAST_STEPS = 2000, 20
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
_PROGRESS = (  # what tools write for each step. Prose may quote a few such lines, so only many of them count.
    r"\[ *\d+(?:/\d+|%)\] (?:Building|Linking|Generating|Compiling|Built|Running|Creating|CXX|CC|LINK|ACTION|STAMP)\b"
    r"|-- (?:Looking for|Performing Test|Detecting|Check for working|Installing:) |\[[\d,]+ / [\d,]+\] \S"
    r"|[\w./+-]+\.\w+:\d+:\d+: (?:warning|error|note): |(?:not )?ok \d+(?: [^\d\s]|$)|# Subtest: "
    r"| *\d+/\d+ Test +#\d+: |Start +\d+: \S+$|\[ +(?:RUN|OK|FAILED) +\] |test \S+ \.\.\. (?:ok|FAILED|ignored)"
    r"|\S+::\S+ (?:PASSED|FAILED|SKIPPED)"
    r"|\w+ \([\w.]+\) \.\.\. (?:ok|FAIL|ERROR|skipped)|(?:PASS|FAIL):? \S+(?: \(.*\))?$"
    r"|\S+\.\S+: (?:(?:Creating|Modifying|Destroying|Reading|Refreshing state|Still \w+ing)\.\.\."
    r"|\w+ complete after \d)"
    r"|(?:TASK|PLAY|RUNNING HANDLER) \[.*\] \*{3}"
    r"|(?:ok|changed|skipping|fatal|failed): \[[^\]]+\](?:$| =>| \(item|: [A-Z])"
    r"|#\d+ (?:\d+\.\d+ \S|DONE \d|CACHED$|\[[\w .-]*\d+/\d+\] |sha256:)"
    r"|Step \d+/\d+ : |---> (?:Running in |[\da-f]{12}$)"
    r"|(?:Get|Hit):\d+ \w+://|(?:Unpacking|Setting up) \S+ \(\d.*\) \.\.\.|Preparing to unpack |Selecting previously "
    r"|Requirement already satisfied: |(?:Downloading|Using cached) \S+ \([\d.]+ [kM]B\)"
)
_AUTHORED = (  # a fence of Markdown, or the start of a program
    r"(?m)^(?:```|~~~\w*$|#!/|#include [<\"]|import [\w{\"(*]|from [\w.]+ import |package [\w.]+;?$"
    r"|use [\w:]+(?:;|::\{)|(?:def|func|fn|function) \w+\(|(?:const|let|var) \w+ = )"
)


def looks_like_log(start: str) -> bool:
    """Tell whether the text that begins with `start` is a log. A table with a column of times passes too."""
    lines = [line[:1000] for line in start.split("\n", _LINES)[:_LINES] if line[:1].strip()]
    if len(lines) < 3:
        return False
    clock = Clock()
    for _ in clock.read(["\n".join(line for line in lines if not re.search(_LEVEL, line[:100]))]):
        continue
    marked = clock.timed_lines + sum(bool(re.search(_LEVEL, line[:100])) for line in lines)
    return 2 * marked >= len(lines) or _is_tool_output(start)


def _is_tool_output(text: str) -> bool:
    """Tell whether a build tool wrote the text. A manual or a program that quotes a build shows what it is first."""
    authored = re.search(_AUTHORED, text)
    if is_build(text[: authored.start()] if authored else text):
        return True
    lines = [without_colours(line[:1000]).strip() for line in text.split("\n", _TOOL_LINES)[:_TOOL_LINES]]
    steps = sum(bool(re.match(_PROGRESS, line)) for line in lines)
    return steps >= max(_LEAST_STEPS, (0.8 if authored else 0.3) * sum(map(bool, lines)))


def is_build(text: str) -> bool:
    """Tell whether the text has the marks of a CI job, a compiler or a test runner."""
    return is_ci_job(text) or re.search(f"{_LINE_START}(?:{_BUILD})", text) is not None


def is_ci_job(text: str) -> bool:
    """Tell whether the text has the marks of a CI service's runner."""
    return re.search(f"{_LINE_START}(?:{_CI_JOB})", text) is not None
