"""A log that seldom repeats itself, such as a build's, is shown by its failures and its end."""

import heapq
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aitools.core.messages import estimate_tokens
from aitools.core.text import without_colours
from aitools.logs import templates
from aitools.logs.findings import shown
from aitools.logs.grouping import grouped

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

_STAMP = re.compile(r"(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?")
_RULE = re.compile(r"([-=_*#.~^\u2500-\u257f\u23af])\1{5,}+(?!Failed)")
_WORD = re.compile(r"[^\W\d]\w+")
_STEP = re.compile(r"##\[(?:group\]Run |section\]Starting)|section_start:|\[Pipeline\] \{ \(")
_STEP_FAILED = re.compile(r"##\[error\]|ERROR: Job failed|Finished: FAILURE|Exited with code")
_NAME = re.compile(r"\b(?=\w*?(?:[a-z]_[a-z]|[a-z][A-Z]))\w{8,}")  # as of a test
_PLACE = re.compile(r"[\w/]\.[a-z]{1,5}(?::\d|\(\d+,|\", line \d)")
_LIBRARY = re.compile(
    r"node_modules|site-packages|node:internal|/rustc/|\.cargo/|/usr/lib|hostedtoolcache"
    r"|at (?:\S+/)?(?:java|jdk|sun|org\.(?:junit|gradle|apache\.maven))\."
)
_NOISE = re.compile(r"##\[endgroup\]|\[command\]/usr/bin/git |\W*$")
_WIDTH = 400
_GAP_TOKENS = 8


class Sign(NamedTuple):
    """A Sign says how strongly one line, taken alone, points to a failure."""

    score: float
    shape: str  # equal for lines that begin alike but for their words, and have the same sign
    text: str  # without what a runner puts before each line
    is_fine: bool = False


def _sign(line: str) -> Sign:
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
    if failure := templates.FAILURE.search(prose.encode()):
        return Sign(8 if re.search(r"(?i)\bfailed\b", prose) else 6, shape + failure[0].decode(), text)
    return Sign(4 if "WARNING:" in text else 3 if _TROUBLE.search(prose) else "warn" in text.lower(), shape, text)


def excerpt(kept: dict[int, bytes], tokens: int, *, drops_times: bool) -> tuple[str, int]:
    """Return the most useful of the `kept` lines in their order, within `tokens`, and how many those are."""
    numbers, texts = [], []
    for number in sorted(kept):
        text = without_colours(kept[number].decode(errors="replace")).rstrip()
        bare = text[stamp.end() :] if (stamp := _STAMP.match(text)) else text
        if not _NOISE.match(bare):
            numbers.append(number)
            texts.append(_RULE.sub(r"\1\1\1\1", bare if drops_times else text))
    known = {text: _sign(text) for text in set(texts)}
    signs = [known[text] for text in texts]
    chosen = sorted(_choose(texts, signs, _scores(texts, signs), tokens))
    lines = []
    for before, place in zip([-2, *chosen], chosen, strict=False):
        if place > before + 1 or numbers[place] > numbers[before] + 20:
            lines.append(f"[line {numbers[place]}]\n")
        lines.append(shown(texts[place], _WIDTH) + "\n")
    return "".join(lines), len(chosen)


def _own_scores(signs: Sequence[Sign], alike: Iterable[list[int]]) -> list[float]:
    """Score each line by its own sign, less if many are alike, and more if it names a failed test."""
    own = [sign.score for sign in signs]
    # Of many alike, the first is the likeliest to be the cause, and the last to be the summary.
    for places in alike:
        least = 0.6 if own[places[0]] == VERDICT else 0.35
        for before, place in enumerate(places):
            own[place] *= least + (1 - least) * max(0.8**before, 0.9 * 0.8 ** (len(places) - before - 1))
    # What names a failed test is about it, though it has no sign of its own.
    failed = {name for sign in signs if sign.score == VERDICT for name in _NAME.findall(sign.text)}
    names = [failed.intersection(_NAME.findall(sign.text)) for sign in signs] if failed else []
    counts = Counter(name for found in names for name in found)
    rare = {name for name, count in counts.items() if count <= 10}
    for place, found in enumerate(names):
        if found & rare and (not signs[place].is_fine or "RUN" in signs[place].text):
            own[place] = max(own[place], ERROR * max(0.5, 0.98 ** len(rare)))
    return own


def _near_scores(signs: Sequence[Sign], own: Sequence[float]) -> list[float]:
    """Score each line by the failures near it. A failure's report goes on while its lines are unlike the others."""
    shapes = Counter(sign.shape for sign in signs)
    near = [0.0] * len(signs)
    for places, decays in ((range(len(signs)), (0.95, 0.85)), (range(len(signs) - 1, -1, -1), (0.8, 0.65))):
        carried = 0.0
        for place in places:
            sign = signs[place]
            if carried > 0.1 and _LIBRARY.search(sign.text):  # the frame that matters may be below many of these
                near[place] = max(near[place], 0.3 * carried)
                carried *= 0.98
            else:
                carried *= 0.4 if sign.is_fine else decays[shapes[sign.shape] > 20]
                near[place] = max(near[place], carried)
            carried = max(carried, own[place] ** 2 / 20)
    heading = 0  # such as the file that a linter's indented lines are about
    for place, sign in enumerate(signs):
        if not sign.text[:1].isspace():
            heading = place
        elif sign.score >= ERROR and not signs[heading].is_fine:
            near[heading] = max(near[heading], 0.7 * own[place])
    return near


def _scores(texts: Sequence[str], signs: Sequence[Sign]) -> list[float]:
    """Score each line by how likely it is to tell why the job failed."""
    alike = grouped((sign.shape, sign.score) for sign in signs).values()
    own = _own_scores(signs, alike)
    near = _near_scores(signs, own)
    ends = [place for place, text in enumerate(texts) if _STEP_FAILED.match(text)] or [len(texts) - 1]
    steps = [place for place, text in enumerate(texts) if _STEP.match(text)]
    scores = []
    for place, text in enumerate(texts):
        following = bisect_left(ends, place)
        if following == len(ends):  # cleaning up, or a dump of other logs
            scores.append(0.35 * (own[place] + near[place]) + 2 * 0.7 ** (len(texts) - 1 - place))
            continue
        distance = ends[following] - place
        later_steps = bisect_left(steps, ends[following]) - bisect_left(steps, place + 1)
        score = max(own[place], near[place]) + 0.2 * min(own[place], near[place]) + 0.2
        score += (3 if signs[place].is_fine else 8) * 0.96**distance
        if score > 1 and _PLACE.search(signs[place].text):
            score *= 0.4 if _LIBRARY.search(text) and own[place] < ERROR else 1.3
        if not later_steps and _STEP.match(text):
            score = 20
        scores.append(score * (0.35 if later_steps else 0.75 + 0.25 * 0.998**distance))
    for first, *later in alike:
        if later and signs[first].score >= 8:  # a list's first line is not to lose to those that are nearer the end
            scores[first] = 1.1 * max(scores[place] for place in (first, *later))
    for place in ends[:3] + ends[-3:] if texts else ():
        scores[place] += 20
    return scores


def _choose(texts: Sequence[str], signs: Sequence[Sign], scores: Sequence[float], tokens: int) -> set[int]:
    """Choose lines greedily by their worth for their size. A line whose words were already shown is worth little."""
    seen: dict[str, int] = {}
    taken_texts: set[str] = set()
    shapes: Counter[str] = Counter()
    chosen: set[int] = set()

    def worth(place: int) -> float:
        text = signs[place].text[:_WIDTH]
        if text.strip() in taken_texts:
            return 0
        repeats = sorted(seen.get(word, 0) for word in set(_WORD.findall(text))) or [3]
        novelty = (sum(0.8**count for count in repeats) / len(repeats) + 0.8 ** repeats[0]) / 2
        alike = shapes[signs[place].shape]
        return (
            scores[place]
            * max(novelty, 0.8 * 0.6**alike)
            * (0.4 + 0.6 * 0.95**alike)
            / math.sqrt(max(1, len(text) / 120))
        )

    heap = [(-score, place) for place, score in enumerate(scores)]
    heapq.heapify(heap)
    while heap and tokens > _GAP_TOKENS:
        _, place = heapq.heappop(heap)
        value = worth(place)
        if value and heap and value < -0.98 * heap[0][0]:  # it has lost worth since it was queued
            heapq.heappush(heap, (-value, place))
        elif value:
            neighbours = (place - 1 in chosen) + (place + 1 in chosen)
            cost = estimate_tokens(shown(texts[place], _WIDTH) + "\n") + _GAP_TOKENS * (1 - neighbours)
            if cost <= tokens:
                tokens -= cost
                chosen.add(place)
                taken_texts.add(signs[place].text[:_WIDTH].strip())
                shapes[signs[place].shape] += 1
                for word in set(_WORD.findall(signs[place].text[:_WIDTH])):
                    seen[word] = seen.get(word, 0) + 1
            elif tokens < 100:
                break
    return chosen
