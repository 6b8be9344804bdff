"""What a line of a build says by itself: how sure a sign of the failure it is, and which lines look like it."""

import re
from typing import NamedTuple

from aitools.pipe.logs import kinds

VERDICT, ERROR = 14, 10  # a tool's word that a test or a file failed, and any other line that is marked as an error

_PREFIX = re.compile(  # of docker build, compose, turbo, pnpm, and boxes
    r"#\d+ (?:\d+\.\d+ )?|[\w.-]+-\d+ +\| |[\w@/.-]+:[a-z][\w:-]*: |[\w@/.-]+ (?:test|build|lint)[\w:-]*: |│ "
)
_COUNT = r"(?i:\b[1-9]\d* (?:[a-z]+ ){0,3}(?:failed|failing|fails|failures?|errors?|problems?)\b)"
_VERDICT = re.compile(
    rf"{_COUNT}|\b(?:Fail(?:ures|ed)|Errors)[:=] *[1-9]|\bFAIL(?:ED|URES?)?\b|\bTIMEOUT\b|^\s*not ok"
    r"|^\s*E(?: {2,}|: )|command not found"
    r"|^\s*[●✕✗✘×✖❌⨯] (?!Console)|^_{3,} .+ _{3,}$|\.{3} ?Failed|\(Failed\)|^\s*Failed \S+ \[|^e: |^\[err\]"  # noqa: RUF001
    r"|panicked at|^panic: |DATA RACE|Sanitizer: |Fatal Python|(?i:segmentation fault|out of memory)|\d Killed"
    r"|Assertion\w*(?:Error|Failed)|(?i:assertion.{0,40}failed)|Failure/Error|: Failure$|What went wrong"
    r"|undefined reference|^\s*\d+:\d+ +error |[\d)\]]:? (?:- )?(?:fatal )?error\b(?: [A-Z]+\d+)?:|^error(?:\[\w+\])?: "
)
_ERROR = re.compile(
    r"(?i:(?<![\w/.-])(?:error|fatal|panic|failure)(?:\[\w+\]| [A-Z]+\d+)?(?::(?!:)|\]|  ))"
    r"|\b(?:ERROR|FATAL|CRITICAL)\b|ERR[!_]"
    r"|\w(?:Error|Exception)(?::(?!:)| \[|$)|(?i:exit(?:ed)?(?: with)? (?:code|status):? [1-9]|timed out)"
    r"|^Traceback|\*\*\* |^\s*(?:Expected|Received|Actual|expected|actual|left|right|got|want)\b.{0,12}[:']"
    r"|^\s*(?:Caused by|Error Trace|npm error|Diff in|diff --git)|^\s*(?:error|Error|Failed|failures:)(?: |$)"
    r"|^\s*\d{1,3}\) \S|^[\w./-]+\.\w{1,5}:\d+:\d+: (?!(?i:warning|note))|node down|^[A-Z]{1,4}\d{3,4} \S"
)
_COMPLAINT = re.compile(r"^\s*[\w./-]+\.\w{1,5}:\d+(?::\d+)?: (?!warning|note|\w+Warning)|^> {3,}\S")
_TROUBLE = re.compile(
    r"(?i)not found|no such|missing|invalid|mismatch|unexpected|conflict|timeout|exceeded|forbidden|unauthorized|assert"
    r"|violat|vulnerab|not allowed|does not|did not|n't |^@@ |reformat|out of date"
)
_FINE = re.compile(
    r"(?i:\b0 (?:failed|errors?|failures?)\b|(?:failed|errors?|failures?)[:=] ?0\b)"
    r"|\b(?:PASS(?:ED)?|SKIP(?:PED)?|X(?:FAIL|PASS))\b|^\s*ok\s|=== (?:RUN|PAUSE|CONT)|\| +[\d.]+ \|"
    r"|^\s*(?:Compiling|Download(?:ing|ed)|Checking|Collecting|Installing|Unpacking|Setting up|Requirement already)\b"
)
_PASSED = re.compile(r"[✓✔√]|\.\.\. ok$|^\W*PASS\b| PASSED\b(?!,)|^=== RUN")
_LOGGED = re.compile(r".{0,30}\d\d:\d\d:\d\d")  # by the program under test, whose tests may well provoke errors
_SHAPE = re.compile(r"[\w/.@-]+(?: +[\w/.@-]+)*")


class Sign(NamedTuple):
    score: float
    shape: str  # equal for lines that begin alike but for their words, and have the same sign
    text: str  # without what a runner puts before each line
    is_fine: bool = False


def sign(line: str) -> Sign:
    line = line[:1000]
    text = line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line
    shape = _SHAPE.sub("w", text[:200])[:12]
    if _PASSED.search(text) and not _VERDICT.match(text):
        return Sign(0, shape, text, is_fine=True)
    if not (found := _VERDICT.search(text)) and _FINE.search(text):
        return Sign(0, shape, text, is_fine=True)
    score = VERDICT if found else ERROR
    if found := found or _ERROR.search(text) or (_ERROR.search(line) if prefix else None):
        shape = _SHAPE.sub("w", found.string[: found.start()])[:12] + re.sub(r"\d|\S*[_./]\S*", "", found[0])
        return Sign(score * (0.6 if _LOGGED.match(text) else 1), shape, text)
    if _COMPLAINT.match(text):
        return Sign(7, shape, text)
    prose = re.sub(r"(?<!\S)\S*/\S*", "", text)  # a file may be called errors.js
    if failure := kinds.FAILURE.search(prose.encode()):
        return Sign(8 if re.search(r"(?i)\bfailed\b", prose) else 6, shape + failure[0].decode(), text)
    return Sign(4 if "WARNING:" in text else 3 if _TROUBLE.search(prose) else "warn" in text.lower(), shape, text)
