"""A log that seldom repeats itself, such as a build's, is shown by its failures and its end."""

import heapq
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from aitools.core.messages import estimate_tokens
from aitools.core.text import without_colours
from aitools.logs import templates
from aitools.logs.grouping import grouped
from aitools.logs.wording import shown

# A line's own sign scores by how surely it tells of the failure. The scores and weights here were fitted to CI logs.
VERDICT = 14  # A tool says that a test or a file failed.
ERROR = 10  # The line is marked as an error.
_FAILED, _COMPLAINED, _FAILURE_WORD = 8, 7, 6  # It says "failed", is about a line of a file, or has another such word.
_LOUD_WARNING, _TROUBLED, _WARNING = 4, 3, 1
_STEP_MARK = 20  # The name and the end of the step that failed are always wanted.
_LOGGED_WEIGHT = 0.6  # What the program under test logs may be an error that a test provoked.

_ALIKE_FLOORS = {True: 0.6, False: 0.35}  # Of many lines alike, each keeps this share, by whether they are verdicts.
_ALIKE_DECAY, _LAST_ALIKE = 0.8, 0.9  # The rest fades with each line from the first, or from the last.
_FIRST_ALIKE = 1.1  # A list's first line is not to lose to those that are nearer the end.
_RARE_NAME, _NAME_DECAY, _NAME_FLOOR = 10, 0.98, 0.5  # A test's name is in few lines, and says less if many failed.

# A report is mostly below its failure. Common lines end it sooner.
_DECAYS_DOWN, _DECAYS_UP = (0.95, 0.85), (0.8, 0.65)
_COMMON_SHAPE, _FINE_DECAY = 20, 0.4  # A shape is common in more lines than this. A success ends a report soonest.
_FRAME_WEIGHT, _FRAME_DECAY, _FADED = 0.3, 0.98, 0.1  # A library's frames say little, but the user's may be below them.
_HEADING_WEIGHT = 0.7  # An indented error needs the line above that names its file.

_OTHER_STEP = 0.35  # A step that passed, or that cleans up, seldom has the cause.
_LAST_LINE, _LAST_DECAY = 2, 0.7  # The log's very last lines show how it ended.
_BOTH_WEIGHT = 0.2  # A line gains this share of the lesser of its own score and its neighbours', and this much anyway.
_NEAR_END, _FINE_NEAR_END, _END_DECAY = 8, 3, 0.96  # Summaries come just before the end of the failed step.
_EARLY_FLOOR, _EARLY_DECAY = 0.75, 0.998  # What is thousands of lines before that counts for a little less.
_OWN_CODE, _LIBRARY_CODE = 1.3, 0.4  # A file and line is worth more in the user's code than in a library's.

_WORD_DECAY = 0.8  # A word is worth this share each time that it is shown again.
_WORDLESS = 3  # A line without words counts as one whose words were shown so often.
_FRESH_SHAPE, _FRESH_DECAY = 0.8, 0.6  # The first lines of a shape are worth this much even in words already shown.
_SHAPE_FLOOR, _SHAPE_DECAY = 0.4, 0.95  # Many lines of one shape fade to this share.
_NORMAL_LENGTH = 120  # A longer line must be worth more, by the root of its length.
_STALE = 0.98  # A line is queued again if it has fallen below this share of the next one's worth.
_NEARLY_FULL = 100  # With fewer tokens left, it is not worth searching for a line that fits.
_SIGN_WIDTH, _SHAPE_WIDTH, _SHAPE_LENGTH = 1000, 200, 12  # Signs and shapes are at the start of a line.
_SKIPPED = 20  # A jump over more lines than this is marked, even if they were only noise.
_MARKED_ENDS = 3  # So many first and last marks of a failed step are kept.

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
_LOCATION = re.compile(r"[\w/]\.[a-z]{1,5}(?::\d|\(\d+,|\", line \d)")
_LIBRARY = re.compile(
    r"node_modules|site-packages|node:internal|/rustc/|\.cargo/|/usr/lib|hostedtoolcache"
    r"|at (?:\S+/)?(?:java|jdk|sun|org\.(?:junit|gradle|apache\.maven))\."
)
_NOISE = re.compile(r"##\[endgroup\]|\[command\]/usr/bin/git |\W*$")
_WIDTH = 400  # This holds a compiler's longest messages.
_GAP_TOKENS = 8  # The mark of a jump costs this much.


class Sign(NamedTuple):
    """A Sign says how strongly one line, taken alone, points to a failure."""

    score: float
    shape: str  # equal for lines that begin alike but for their words, and have the same sign
    text: str  # without what a runner puts before each line
    is_fine: bool = False


def _sign(line: str) -> Sign:
    line = line[:_SIGN_WIDTH]
    text = line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line
    shape = _SHAPE.sub("w", text[:_SHAPE_WIDTH])[:_SHAPE_LENGTH]
    if _PASSED.search(text) and not _VERDICT.match(text):
        return Sign(0, shape, text, is_fine=True)
    if not (found := _VERDICT.search(text)) and _FINE.search(text):
        return Sign(0, shape, text, is_fine=True)
    score = VERDICT if found else ERROR
    if found := found or _ERROR.search(text) or (_ERROR.search(line) if prefix else None):
        shape = _SHAPE.sub("w", found.string[: found.start()])[:_SHAPE_LENGTH]
        shape += re.sub(r"\d|\S*[_./]\S*", "", found[0])
        return Sign(score * (_LOGGED_WEIGHT if _LOGGED.match(text) else 1), shape, text)
    if _COMPLAINT.match(text):
        return Sign(_COMPLAINED, shape, text)
    prose = re.sub(r"(?<!\S)\S*/\S*", "", text)  # a file may be called errors.js
    if failure := templates.FAILURE.search(prose.encode()):
        return Sign(
            _FAILED if re.search(r"(?i)\bfailed\b", prose) else _FAILURE_WORD, shape + failure[0].decode(), text
        )
    if "WARNING:" in text:
        return Sign(_LOUD_WARNING, shape, text)
    return Sign(_TROUBLED if _TROUBLE.search(prose) else _WARNING if "warn" in text.lower() else 0, shape, text)


def excerpt(
    kept: dict[int, bytes], tokens: int, *, drops_times: bool, file_of: Callable[[int], str] | None = None
) -> tuple[str, int]:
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
    lines, file = [], ""
    for before, index in zip([-2, *chosen], chosen, strict=False):
        last_file, file = file, f", from {file_of(numbers[index])}" if file_of else ""
        if index > before + 1 or numbers[index] > numbers[before] + _SKIPPED or file != last_file:
            lines.append(f"[line {numbers[index]}{file}]\n")
        lines.append(shown(texts[index], _WIDTH) + "\n")
    return "".join(lines), len(chosen)


def _own_scores(signs: Sequence[Sign], alike: Iterable[list[int]]) -> list[float]:
    """Score each line by its own sign, less if many are alike, and more if it names a failed test."""
    own = [sign.score for sign in signs]
    # Of many alike, the first is the likeliest to be the cause, and the last to be the summary.
    for indexes in alike:
        least = _ALIKE_FLOORS[own[indexes[0]] == VERDICT]
        for before, index in enumerate(indexes):
            faded = max(_ALIKE_DECAY**before, _LAST_ALIKE * _ALIKE_DECAY ** (len(indexes) - before - 1))
            own[index] *= least + (1 - least) * faded
    # What names a failed test is about it, though it has no sign of its own.
    failed = {name for sign in signs if sign.score == VERDICT for name in _NAME.findall(sign.text)}
    names = [failed.intersection(_NAME.findall(sign.text)) for sign in signs] if failed else []
    counts = Counter(name for found in names for name in found)
    rare = {name for name, count in counts.items() if count <= _RARE_NAME}
    for index, found in enumerate(names):
        if found & rare and (not signs[index].is_fine or "RUN" in signs[index].text):
            own[index] = max(own[index], ERROR * max(_NAME_FLOOR, _NAME_DECAY ** len(rare)))
    return own


def _near_scores(signs: Sequence[Sign], own: Sequence[float]) -> list[float]:
    """Score each line by the failures near it. A failure's report goes on while its lines are unlike the others."""
    shapes = Counter(sign.shape for sign in signs)
    near = [0.0] * len(signs)
    for indexes, decays in ((range(len(signs)), _DECAYS_DOWN), (range(len(signs) - 1, -1, -1), _DECAYS_UP)):
        carried = 0.0
        for index in indexes:
            sign = signs[index]
            if carried > _FADED and _LIBRARY.search(sign.text):
                near[index] = max(near[index], _FRAME_WEIGHT * carried)
                carried *= _FRAME_DECAY
            else:
                carried *= _FINE_DECAY if sign.is_fine else decays[shapes[sign.shape] > _COMMON_SHAPE]
                near[index] = max(near[index], carried)
            carried = max(carried, own[index] ** 2 / (2 * ERROR))  # An error lends half its score, and a verdict more.
    heading = 0  # such as the file that a linter's indented lines are about
    for index, sign in enumerate(signs):
        if not sign.text[:1].isspace():
            heading = index
        elif sign.score >= ERROR and not signs[heading].is_fine:
            near[heading] = max(near[heading], _HEADING_WEIGHT * own[index])
    return near


def _scores(texts: Sequence[str], signs: Sequence[Sign]) -> list[float]:
    """Score each line by how likely it is to tell why the job failed."""
    alike = grouped((sign.shape, sign.score) for sign in signs).values()
    own = _own_scores(signs, alike)
    near = _near_scores(signs, own)
    ends = [index for index, text in enumerate(texts) if _STEP_FAILED.match(text)] or [len(texts) - 1]
    steps = [index for index, text in enumerate(texts) if _STEP.match(text)]
    scores = []
    for index, text in enumerate(texts):
        following = bisect_left(ends, index)
        if following == len(ends):  # cleaning up, or a dump of other logs
            scores.append(
                _OTHER_STEP * (own[index] + near[index]) + _LAST_LINE * _LAST_DECAY ** (len(texts) - 1 - index)
            )
            continue
        distance = ends[following] - index
        later_steps = bisect_left(steps, ends[following]) - bisect_left(steps, index + 1)
        score = max(own[index], near[index]) + _BOTH_WEIGHT * min(own[index], near[index]) + _BOTH_WEIGHT
        score += (_FINE_NEAR_END if signs[index].is_fine else _NEAR_END) * _END_DECAY**distance
        if score > _WARNING and _LOCATION.search(signs[index].text):
            score *= _LIBRARY_CODE if _LIBRARY.search(text) and own[index] < ERROR else _OWN_CODE
        if not later_steps and _STEP.match(text):
            score = _STEP_MARK
        scores.append(
            score * (_OTHER_STEP if later_steps else _EARLY_FLOOR + (1 - _EARLY_FLOOR) * _EARLY_DECAY**distance)
        )
    _favour_firsts(scores, signs, alike)
    for index in ends[:_MARKED_ENDS] + ends[-_MARKED_ENDS:] if texts else ():
        scores[index] += _STEP_MARK
    return scores


def _favour_firsts(scores: list[float], signs: Sequence[Sign], alike: Iterable[list[int]]) -> None:
    """Raise the score of the first of several failures that are alike above those of the others."""
    for first, *later in alike:
        if later and signs[first].score >= _FAILED:
            scores[first] = _FIRST_ALIKE * max(scores[index] for index in (first, *later))


def _choose(texts: Sequence[str], signs: Sequence[Sign], scores: Sequence[float], tokens: int) -> set[int]:
    """Choose lines greedily by their worth for their size. A line whose words were already shown is worth little."""
    seen: dict[str, int] = {}
    taken_texts: set[str] = set()
    shapes: Counter[str] = Counter()
    chosen: set[int] = set()

    def worth(index: int) -> float:
        text = signs[index].text[:_WIDTH]
        if text.strip() in taken_texts:
            return 0
        repeats = sorted(seen.get(word, 0) for word in set(_WORD.findall(text))) or [_WORDLESS]
        novelty = (sum(_WORD_DECAY**count for count in repeats) / len(repeats) + _WORD_DECAY ** repeats[0]) / 2
        alike = shapes[signs[index].shape]
        return (
            scores[index]
            * max(novelty, _FRESH_SHAPE * _FRESH_DECAY**alike)
            * (_SHAPE_FLOOR + (1 - _SHAPE_FLOOR) * _SHAPE_DECAY**alike)
            / math.sqrt(max(1, len(text) / _NORMAL_LENGTH))
        )

    heap = [(-score, index) for index, score in enumerate(scores)]
    heapq.heapify(heap)
    while heap and tokens > _GAP_TOKENS:
        _, index = heapq.heappop(heap)
        value = worth(index)
        if value and heap and value < -_STALE * heap[0][0]:
            heapq.heappush(heap, (-value, index))
        elif value:
            neighbours = (index - 1 in chosen) + (index + 1 in chosen)
            cost = estimate_tokens(shown(texts[index], _WIDTH) + "\n") + _GAP_TOKENS * (1 - neighbours)
            if cost <= tokens:
                tokens -= cost
                chosen.add(index)
                taken_texts.add(signs[index].text[:_WIDTH].strip())
                shapes[signs[index].shape] += 1
                for word in set(_WORD.findall(signs[index].text[:_WIDTH])):
                    seen[word] = seen.get(word, 0) + 1
            elif tokens < _NEARLY_FULL:
                break
    return chosen
