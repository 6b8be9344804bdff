"""For a log that seldom repeats itself, such as a build's: its failures with their surroundings, and its end."""

import heapq
import math
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from aitools.core.tokens import estimate
from aitools.pipe.logs import kinds
from aitools.pipe.logs.grouping import grouped
from aitools.pipe.logs.wording import shown

_STAMP = re.compile(r"(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?")
_RULE = re.compile(r"([-=_*#.~^\u2500-\u257f\u23af])\1{5,}")
_WORD = re.compile(r"[^\W\d]\w+")
_STEP = re.compile(r"##\[(?:group\]Run |section\]Starting)|section_start:|\[Pipeline\] \{ \(")
_STEP_FAILED = re.compile(r"##\[error\]|ERROR: Job failed|Finished: FAILURE|Exited with code")
_FAILURE = re.compile(
    r"(?i:(?<![\w/.-])(?:error|fatal|panic|failure)(?:\[\w+\]| [A-Z]+\d+)?(?::(?!:)|\]|  ))|\bFAIL(?:ED|URES?)?\b"
    r"|\b(?:ERROR|FATAL|CRITICAL)\b|ERR[!_]|\w(?:Error|Exception)(?::(?!:)| \[|$)|^\s*E {2,}|^\s*not ok|panicked at"
    r"|^\s*[●✕✗✘×✖❌⨯] (?!Console)|(?i:\b[1-9]\d* (?:\w+ ){0,3}(?:failed|failing|failures?|errors?|problems?)\b)"  # noqa: RUF001
    r"|(?i:exit(?:ed)?(?: with)? (?:code|status):? [1-9]|assertion.{0,40}failed|segmentation fault)"
    r"|(?i:timed out|out of memory)|Failure/Error|What went wrong"
    r"|^Traceback|\*\*\* |^\s*(?:Expected|Received|Actual|expected|actual|left|right|got|want)\b.{0,12}:|DATA RACE"
    r"|^_{3,} .+ _{3,}$|\.{4}Failed|undefined reference|^\s*Caused by|^\s*(?:error|Error|Failed|failures:)(?: |$)"
)
_TROUBLE = re.compile(
    r"(?i)not found|no such|missing|invalid|mismatch|unexpected|conflict|timeout|exceeded|forbidden|unauthorized|assert"
    r"|violat|vulnerab|not allowed|does not|did not|n't |^diff |^@@ |would reformat"
)
_FINE = re.compile(
    r"(?i:\b0 (?:failed|errors?|failures?)\b|(?:failed|errors?|failures?)[:=] ?0\b(?!.*[:=] ?[1-9]\d*, Skipped))"
    r"|\b(?:PASS(?:ED)?|SKIP(?:PED)?|XFAIL|XPASS)\b|[✓✔√]|\.\.\. ok$|^\s*ok\s|=== (?:RUN|PAUSE|CONT)"
    r"|^\s*(?:Compiling|Download(?:ing|ed)|Checking|Collecting|Installing|Unpacking|Setting up|Requirement already)\b"
)
_COUNTED = re.compile(r"(?i)\b[1-9]\d* (?:\w+ ){0,3}(?:failed|failing|failures?|errors?|problems?)\b")
_COMPLAINT = re.compile(r"\s*(?:\d{1,3}\) \S|[\w./-]+\.\w{1,5}:\d+(?::\d+)?: )")  # of a test runner or a linter
_PLACE = re.compile(r"[\w/]\.[a-z]{1,5}(?::\d|\(\d+,|\", line \d)")
_LIBRARY = re.compile(
    r"node_modules|site-packages|node:internal|/rustc/|\.cargo/|/usr/lib|at (?:java|org\.junit|jdk)\."
)
_NOISE = re.compile(r"##\[endgroup\]|\[command\]/usr/bin/git |\W*$")
_WIDTH = 400
_GAP_TOKENS = 8


def excerpt(kept: dict[int, bytes], tokens: int, *, drops_times: bool) -> tuple[str, int]:
    """The best of the `kept` lines in their order, within `tokens`, and how many those are."""
    numbers, texts = [], []
    for number in sorted(kept):
        text = kept[number].decode(errors="replace").rstrip()
        bare = text[stamp.end() :] if (stamp := _STAMP.match(text)) else text
        if not _NOISE.match(bare):
            numbers.append(number)
            texts.append(_RULE.sub(r"\1\1\1\1", bare if drops_times else text))
    chosen = sorted(_choose(texts, _scores(texts), tokens))
    lines = []
    for before, place in zip([-2, *chosen], chosen, strict=False):
        if place > before + 1 or numbers[place] > numbers[before] + 20:
            lines.append(f"[line {numbers[place]}]\n")
        lines.append(shown(texts[place], _WIDTH) + "\n")
    return "".join(lines), len(chosen)


def _own_score(text: str) -> float:
    text = text[:1000]
    if _COUNTED.search(text) and not re.search(r"[✓✔√]|\.\.\. ok$", text):
        return 12
    if _FINE.search(text):
        return 0
    if _FAILURE.search(text):
        return 10
    if _COMPLAINT.match(text) and not re.search("(?i)warning|note:", text):
        return 7
    prose = re.sub(r"\S*/\S*", "", text)  # a file may be called errors.js
    if kinds.FAILURE.search(prose.encode()):
        return 6
    if _TROUBLE.search(prose):
        return 3
    return 1 if "warn" in text.lower() else 0


def _scores(texts: Sequence[str]) -> list[float]:
    """How likely each line is to tell why the job failed."""
    known = {text: _own_score(text) for text in set(texts)}
    own = [known[text] for text in texts]
    ends = [place for place, text in enumerate(texts) if _STEP_FAILED.match(text)] or [len(texts) - 1]
    steps = [place for place, text in enumerate(texts) if _STEP.match(text)]
    near = [0.0] * len(texts)
    for places, decay in ((range(len(texts)), 0.88), (range(len(texts) - 1, -1, -1), 0.7)):
        carried = 0.0
        for place in places:
            near[place] = max(near[place], carried)
            carried = max(carried * decay, 0.5 * own[place] * (own[place] >= 10), 0.4 * own[place])
    scores = []
    for place, text in enumerate(texts):
        following = bisect_left(ends, place)
        if following == len(ends):  # cleaning up, or a dump of other logs
            scores.append(0.35 * (own[place] + near[place]) + 2 * 0.7 ** (len(texts) - 1 - place))
            continue
        distance = ends[following] - place
        later_steps = bisect_left(steps, ends[following]) - bisect_left(steps, place + 1)
        score = max(own[place], near[place]) + 0.2 * min(own[place], near[place]) + 8 * 0.96**distance + 0.2
        if _PLACE.search(text[:1000]):
            score *= 0.4 if _LIBRARY.search(text) and own[place] < 10 else 1.3
        if not later_steps and _STEP.match(text):
            score = 20
        scores.append(score * (0.3 if later_steps else 0.6 + 0.4 * 0.998**distance))
    # Of many lines of one kind, the first is the likeliest to be the cause, and the last to be the summary.
    alike = grouped(
        kinds.kind_of(text[:_WIDTH]) if score > 1.5 else None for text, score in zip(texts, scores, strict=True)
    )
    for first, *later in (places for key, places in alike.items() if key is not None and len(places) > 2):
        scores[first] = 1.1 * max(scores[place] for place in (first, *later))
        for place in later[:-1]:
            scores[place] *= 0.7 if own[place] >= 10 else 0.4
    for is_list, run in groupby(range(len(texts)), lambda place: own[place] >= 10 and texts[place].split()[0]):
        if is_list and len(listed := list(run)) > 3:
            scores[listed[0]] *= 1.8
            scores[listed[1]] *= 1.3
    for place in ends[:3] + ends[-3:] if texts else ():
        scores[place] += 20
    return scores


def _choose(texts: Sequence[str], scores: Sequence[float], tokens: int) -> set[int]:
    """Take the line that is worth most for its size, again and again. Words that were already taken add little."""
    seen: dict[str, int] = {}
    taken_texts: set[str] = set()
    chosen: set[int] = set()

    def worth(place: int) -> float:
        text = texts[place][:_WIDTH]
        if text.strip() in taken_texts:
            return 0
        repeats = sorted(seen.get(word, 0) for word in set(_WORD.findall(text))) or [3]
        novelty = (sum(0.8**count for count in repeats) / len(repeats) + 0.8 ** repeats[0]) / 2
        return scores[place] * novelty / math.sqrt(max(1, len(text) / 120))

    heap = [(-score, place) for place, score in enumerate(scores)]
    heapq.heapify(heap)
    while heap and tokens > _GAP_TOKENS:
        _, place = heapq.heappop(heap)
        value = worth(place)
        if value and heap and value < -0.98 * heap[0][0]:  # it has lost worth since it was queued
            heapq.heappush(heap, (-value, place))
        elif value:
            neighbours = (place - 1 in chosen) + (place + 1 in chosen)
            cost = estimate(shown(texts[place], _WIDTH) + "\n") + _GAP_TOKENS * (1 - neighbours)
            if cost <= tokens:
                tokens -= cost
                chosen.add(place)
                taken_texts.add(texts[place][:_WIDTH].strip())
                for word in set(_WORD.findall(texts[place][:_WIDTH])):
                    seen[word] = seen.get(word, 0) + 1
            elif tokens < 100:
                break
    return chosen
