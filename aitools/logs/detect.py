"""A log is told from other text by its times, its levels or the marks of a build, without loading the digest."""

import re

from aitools.core.text import without_colours
from aitools.logs.stamps import MAY_HAVE_STAMP
from aitools.logs.times import Clock

_LINES, _FEWEST_LINES = 300, 3  # So many lines show whether half have a time, and fewer may do so by chance.
_TOOL_LINES, _LEAST_STEPS = 2000, 20  # A build may talk for long before its steps, and prose may quote a few.
_STEP_SHARE, _QUOTED_STEP_SHARE = 0.3, 0.8  # Steps are this share of a build's lines, or that if it looks authored.
_WIDTH, _HEADER_WIDTH = 1000, 100  # A time is within so many characters, even in JSON, and a level within fewer.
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

# Most of what people write is plain words, in runs that do not come again. In logs, under 0.6 of it is plain words.
_LEAST_WORD_SHARE, _LEAST_NEW_RUN_SHARE = 0.7, 0.85
_RUN_OF_WORDS = 4
_QUOTED_LEVEL_SHARE = 0.1  # People paste lines of a log into a chat, but no more than this.
_FEWEST_LETTERS = 1500  # A program, too, may write this much before it repeats itself.
_LETTERS = r"[^\x00-@\[-`{-\x7f]+"
_WORD = rf"""["'(<*]*{_LETTERS}(?:['-]{_LETTERS})*["').,:;!?>*]*"""
_LEADING_STAMP = r"(?:\S*\d\S*\s*|\W+\s+)*+"


def is_transcript(start: str) -> bool:
    """Tell whether lines with times were written by people, as in a chat, subtitles or a diary."""
    lines = start.split("\n", _LINES)[:_LINES]
    if sum(bool(re.search(_LEVEL, line[:_HEADER_WIDTH])) for line in lines) > _QUOTED_LEVEL_SHARE * len(lines):
        return False
    length, letters, runs = 0, 0, []
    for line in lines:
        said = re.sub(_LEADING_STAMP, "", line[:_WIDTH], count=1).split()
        words = [each for each in said if re.fullmatch(_WORD, each)]
        length, letters = length + sum(map(len, said)), letters + sum(map(len, words))
        runs += [
            tuple(words[at : at + _RUN_OF_WORDS]) for at in range(max(bool(words), len(words) - _RUN_OF_WORDS + 1))
        ]
    is_plain = letters >= max(_FEWEST_LETTERS, _LEAST_WORD_SHARE * length)
    return is_plain and len(set(runs)) >= _LEAST_NEW_RUN_SHARE * len(runs) and not is_build(start)


def looks_like_log(start: str) -> bool:
    """Tell whether the text that begins with `start` is a log. A table with a column of times passes too."""
    lines = [line[:_WIDTH] for line in start.split("\n", _LINES)[:_LINES] if line[:1].strip()]
    if len(lines) < _FEWEST_LINES:
        return False
    without_level = [line for line in lines if not re.search(_LEVEL, line[:_HEADER_WIDTH])]
    return _has_times(without_level, len(without_level) - len(lines) / 2) or _is_tool_output(start)


def _has_times(lines: list[str], least: float) -> bool:
    """Tell whether at least so many of the lines have a time. The clock is slow to start, so it is the last resort."""
    if least <= 0 or sum(bool(re.search(MAY_HAVE_STAMP, line)) for line in lines) < least:
        return least <= 0
    clock = Clock()
    for _ in clock.read(["\n".join(lines)]):
        continue
    return clock.timed_lines >= least


def _is_tool_output(text: str) -> bool:
    """Tell whether a build tool wrote the text. A manual or a program that quotes a build shows what it is first."""
    authored = re.search(_AUTHORED, text)
    if is_build(text[: authored.start()] if authored else text):
        return True
    lines = [without_colours(line[:_WIDTH]).strip() for line in text.split("\n", _TOOL_LINES)[:_TOOL_LINES]]
    steps = sum(bool(re.match(_PROGRESS, line)) for line in lines)
    return steps >= max(_LEAST_STEPS, (_QUOTED_STEP_SHARE if authored else _STEP_SHARE) * sum(map(bool, lines)))


def is_build(text: str) -> bool:
    """Tell whether the text has the marks of a CI job, a compiler or a test runner."""
    return is_ci_job(text) or re.search(f"{_LINE_START}(?:{_BUILD})", text) is not None


def is_ci_job(text: str) -> bool:
    """Tell whether the text has the marks of a CI service's runner."""
    return re.search(f"{_LINE_START}(?:{_CI_JOB})", text) is not None
