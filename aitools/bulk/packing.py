"""Records are dealt to the workers one request's worth at a time, either alone or several in a pack."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple

from aitools.ask.agent import Agent, AgentRun
from aitools.ask.checks import AnswerCheck, unfenced
from aitools.bulk.prompt import Prompt, Subject, ask_about
from aitools.bulk.sources import Item
from aitools.core import codec
from aitools.core.errors import AitoolsError
from aitools.core.groups import GroupLimits, GroupTimeouts, groups
from aitools.core.messages import estimate_tokens
from aitools.input.pipeline import Pipeline

_LIVE_PACK = GroupTimeouts(total=5, silence=0.5)  # Without the total, a slow trickle would keep a pack open.
_TASK_BYTES = 700  # A task takes about this much memory, apart from its texts.
_COPIES_OF_RECORD = 3  # A record is held as its value, its masked text and its original.
_NUMBER_TOKENS = 5  # In a pack, each record's number and punctuation take about this many.

Origin = Literal["asked", "repeat", "resumed", "none"]

_EACH = "Do this for each numbered record on its own."
_FIELDS = "A name in braces stands for that field of the record."
_REPLY = "Reply with only a JSON object from each number to its answer"
_HOPELESS_PARTS = 4  # When a pack has been cut into this many parts and all fail, no one record is at fault.
_PADDING = (None, "")
_DEFINITIONS = ("$defs", "definitions")


class Answer(NamedTuple):
    item: Item
    text: str = ""
    value: Any = None  # the checked answer: parsed JSON, a verdict or a choice
    error: AitoolsError | None = None
    origin: Origin = "asked"
    had_secrets: bool = False


class Task:
    """Until it has an `answer`, it needs a request of its own, unless it `is_repeat` of one that is under way."""

    __slots__ = ("answer", "fingerprint", "is_repeat", "item", "key", "position", "subject")

    def __init__(self, position: int, item: Item) -> None:
        self.position, self.item = position, item
        self.subject = Subject("")
        self.key = b""  # equal for tasks that share an answer
        self.fingerprint = b""  # its name in a resume file
        self.is_repeat = False
        self.answer: Answer | None = None

    @property
    def needs_request(self) -> bool:
        return not (self.answer or self.is_repeat)

    def finish(self, answer: Answer) -> None:
        self.answer, self.subject = answer, Subject("")  # which may be a whole file


def size_of(tasks: list[Task]) -> int:
    """About the bytes that they take while they wait to be printed."""
    return sum(_TASK_BYTES + 3 * len(task.item.record.text) + task.is_repeat * len(task.subject.text) for task in tasks)


class RequestLimits(GroupLimits[Task]):
    """These limits say which tasks go in one request. Tasks that need no request go along for nothing."""

    def cost(self, task: Task) -> float:
        if not task.needs_request:
            return 0
        if self.count == 1 or task.subject.packed is None:  # It fills a request by itself.
            return self.tokens
        return estimate_tokens(task.subject.text) + _NUMBER_TOKENS

    def deal(self, items: Iterator[Item], plan: Callable[[Item], Task], *, is_live: bool) -> Iterator[list[Task]]:
        """Yield the items' tasks, one request's worth at a time. If the input `is_live`, no task waits long for it."""
        if is_live and self.count == 1:
            return ([plan(item)] for item in items)
        return groups(items, self.length, prepare=plan, timeouts=_LIVE_PACK if is_live else None)


# Several records in one request, and each one's answer out of the reply.
#
# Both ways they are a JSON object keyed by number. A record is one value in it, so no text can pose as a neighbour.
# A reply is used whole or not at all: a model that skips a record often numbers the rest as if it had not.


class Packer:
    """`check` is what each record's answer must pass."""

    def __init__(self, agent: Agent, prompt: Prompt, check: AnswerCheck | None, pipeline: Pipeline) -> None:
        self._agent, self._prompt, self._check, self._pipeline = agent, prompt, check, pipeline
        self._is_json = bool(check and check.schema is not None)
        self._takes_schema = "schema" in agent.client.provider.supports
        form = f"For each: {check.instruction}" if check and not self._is_json else ""
        if check and check.schema:
            form = f"Each answer is JSON that meets this JSON Schema: {codec.dumps(check.schema)}"
        reply = f"{_REPLY}." if self._is_json else f"{_REPLY}, as a string."
        self.instruction = " ".join(filter(None, [_EACH, _FIELDS * bool(prompt.named), form, reply]))

    def start(self, subjects: Sequence[Subject]) -> AgentRun:
        """The reply is neither checked nor corrected as a whole, since that would pay for every record again."""
        records = {str(number): subject.packed for number, subject in enumerate(subjects, 1)}
        agent, schema = copy(self._agent), self._schema(list(records)) if self._takes_schema else None
        agent.check, agent.for_person = AnswerCheck("", "", lambda text, restore: (text, None), schema), True
        messages = ask_about(self._prompt.template, codec.dumps(records), self.instruction, self._pipeline)
        return agent.start(messages, self._pipeline.masker)

    def answers(self, reply: str, count: int) -> list[str]:
        """Return for each record what the model would have said of it alone, which is empty if it said nothing."""
        found = read_numbered(reply, count)
        if found.get(str(count)) in _PADDING and any(answer not in _PADDING for answer in found.values()):
            found.pop(str(count), None)  # A model that has skipped a record may fill the last place with nothing.
        write = codec.dumps if self._is_json else _as_choice if self._check else _as_text
        return [write(found[number]) if number in found else "" for number in map(str, range(1, count + 1))]

    def _schema(self, numbers: list[str]) -> dict[str, Any]:
        check = self._check
        each: Mapping[str, Any] = {"type": "string"}
        if check and check.schema is not None:
            each = check.schema
        elif check and check.stricter_schema:
            each = {"type": "string", **check.stricter_schema["properties"]["answer"]}
        if re.search(r'"\$(?:id"|ref":"(?!#/(?:\$defs|definitions)/))', codec.dumps(each)):
            each = {}  # its references would point elsewhere from inside another schema
        root = {"type": "object", **{key: each[key] for key in (*_DEFINITIONS, "$schema") if key in each}}
        each = {key: part for key, part in each.items() if key == "type" or key not in root}
        if not self._agent.client.provider.has_grammars:
            return root | {"additionalProperties": each or True}
        return root | {"properties": dict.fromkeys(numbers, each), "required": numbers, "additionalProperties": False}


def ask_in_packs(tasks: list[Task], ask: Callable[[list[Task]], list[Task]]) -> None:
    """Ask about a pack, and then about smaller parts of any that fails. Tasks that stay unanswered must go alone.

    `ask` answers a whole pack, or else returns the tasks whose answers were lacking.
    """
    packs, is_first = [tasks], True
    while packs:
        failures = [(pack, lacking) for pack in packs if (lacking := ask(pack))]
        if len(failures) == len(packs) >= _HOPELESS_PARTS:
            return
        packs = []
        for pack, lacking in failures:
            # A lacking last answer does not show which record was skipped, since the rest may have moved up.
            if is_first and pack[-1] not in lacking:
                packs.append([task for task in pack if task not in lacking])
            else:
                half = (len(pack) + 1) // 2
                packs += [pack[:half], pack[half:]]
        packs, is_first = [pack for pack in packs if len(pack) > 1], False


def read_numbered(reply: str, count: int) -> dict[str, Any]:
    """Return the members of the reply whose number it gives exactly once."""
    import json

    outermost: list[tuple[str, Any]] = []

    def note(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost[:] = pairs  # it is the last to close
        return dict(pairs)

    try:
        members = json.loads(
            unfenced(reply), object_pairs_hook=note, parse_float=codec.Number, parse_constant=codec.Number
        )
    except (ValueError, RecursionError):
        return {}
    if not isinstance(members, dict):
        return {}
    # With a number that no record has, the model has lost count, and any of the answers may have slipped.
    if any(re.search(r"\d", key) for key in members.keys() - set(map(str, range(1, count + 1)))):
        return {}
    return {key: members[key] for key, times in Counter(key for key, _ in outermost).items() if times == 1}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) and value.strip() else ""


def _as_choice(value: Any) -> str:
    """Models that are held to no schema write a rating as a number, and a verdict as true or false."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return codec.dumps(value) if isinstance(value, int | float) else _as_text(value)
