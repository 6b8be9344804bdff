"""Records are dealt to the workers one request's worth at a time, either alone or several in a pack."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Literal, NamedTuple

from aitools.ask.agent import Agent, AgentRun
from aitools.ask.checks import AnswerCheck, unfenced
from aitools.bulk.prompt import Prompt, Subject, ask_about, part_size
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
_HOPELESS_PACKS = 4  # When a pack has been cut into this many and all fail, no one record is at fault.
_PADDING = (None, "")
_DEFINITIONS = ("$defs", "definitions")
# This finds an $id, or a reference to anything but a definition, such as "$ref":"#/properties/name".
_UNMOVABLE = r'"\$(?:id"|ref":"(?!#/(?:\$defs|definitions)/))'


class Answer(NamedTuple):
    """An Answer is the outcome for one item. Its `value` is what a check made of it: JSON, a verdict or a choice."""

    item: Item
    text: str = ""
    value: Any = None
    error: AitoolsError | None = None
    origin: Origin = "asked"
    had_secrets: bool = False


class Task:
    """A Task is an item on its way to an answer. `index` counts the items of the run."""

    __slots__ = ("answer", "fingerprint", "index", "is_repeat", "item", "key", "subject")

    def __init__(self, index: int, item: Item) -> None:
        self.index, self.item = index, item
        self.subject = Subject("")
        self.key = b""  # Tasks that may share an answer have the same key.
        self.fingerprint = b""  # An `AnswerFile` knows the task's request by this hash.
        self.is_repeat = False  # A repeat waits for the answer to a task that is under way.
        self.answer: Answer | None = None

    @property
    def needs_request(self) -> bool:
        return not (self.answer or self.is_repeat)

    def finish(self, answer: Answer) -> None:
        self.answer, self.subject = answer, Subject("")  # The subject may be a whole file, so it is let go.


def size_of(tasks: list[Task]) -> int:
    """Estimate the bytes that tasks take while they wait to be printed. Only a repeat keeps its subject so long."""
    records = sum(_TASK_BYTES + _COPIES_OF_RECORD * len(task.item.record.text) for task in tasks)
    return records + sum(len(task.subject.text) for task in tasks if task.is_repeat)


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


class Packer:
    """A Packer puts several records in one request, and takes each one's answer out of the reply.

    Both are a JSON object keyed by number. A record is one value in it, so no text can pose as a neighbour. A reply is
    used whole or not at all, since a model that skips a record often numbers the rest as if it had not.
    """

    def __init__(self, agent: Agent, prompt: Prompt, pipeline: Pipeline, count: int) -> None:
        self.limits = RequestLimits(count, max(1, part_size(agent, prompt.text)))
        self._agent, self._prompt, self._pipeline = agent, prompt, pipeline
        self._check = check = agent.check
        self._is_json = bool(check and check.schema is not None)
        self._takes_schema = "schema" in agent.client.provider.supports
        form = f"For each: {check.instruction}" if check and not self._is_json else ""
        if check and check.schema:
            form = f"Each answer is JSON that meets this JSON Schema: {codec.dumps(check.schema)}"
        reply = f"{_REPLY}." if self._is_json else f"{_REPLY}, as a string."
        self.instruction = " ".join(filter(None, [_EACH, _FIELDS if prompt.named else "", form, reply]))

    def start(self, subjects: Sequence[Subject]) -> AgentRun:
        """Begin a pack's request. Its reply is not corrected as a whole, which would pay for every record again."""
        records = {str(number): subject.packed for number, subject in enumerate(subjects, 1)}
        agent, schema = copy(self._agent), self._schema(list(records)) if self._takes_schema else None
        agent.check, agent.for_person = AnswerCheck("", "", lambda text, restore: (text, None), schema), True
        messages = ask_about(self._prompt.template, codec.dumps(records), self.instruction, self._pipeline)
        return agent.start(messages, self._pipeline.masker)

    def answers(self, reply: str, count: int) -> list[str]:
        """Return for each record what the model would have said of it alone, which is empty if it said nothing."""
        found = read_numbered(reply, count)
        if found.get(str(count)) in _PADDING and any(answer not in _PADDING for answer in found.values()):
            found.pop(str(count), None)  # A model that has skipped a record may leave the last answer empty.
        write = codec.dumps if self._is_json else _as_choice if self._check else _as_text
        return [write(found[number]) if number in found else "" for number in map(str, range(1, count + 1))]

    def _schema(self, numbers: list[str]) -> dict[str, Any]:
        """Return the JSON Schema of a reply that has an answer for each of `numbers`."""
        check = self._check
        each: Mapping[str, Any] = {"type": "string"}
        if check and check.schema is not None:
            each = check.schema
        elif check and check.stricter_schema:
            each = {"type": "string", **check.stricter_schema["properties"]["answer"]}
        if re.search(_UNMOVABLE, codec.dumps(each)):
            each = {}  # From inside another schema, its references would point elsewhere.
        root = {"type": "object", **{key: each[key] for key in (*_DEFINITIONS, "$schema") if key in each}}
        each = {key: part for key, part in each.items() if key == "type" or key not in root}
        if not self._agent.client.provider.has_grammars:
            return root | {"additionalProperties": each or True}
        return root | {"properties": dict.fromkeys(numbers, each), "required": numbers, "additionalProperties": False}


def ask_in_packs(tasks: list[Task], ask: Callable[[list[Task]], list[Task]]) -> None:
    """Ask about a pack, and then about smaller packs if it fails. Tasks that stay unanswered must go alone.

    `ask` answers a whole pack, or else returns the tasks whose answers were lacking.
    """
    packs, is_first = [tasks], True
    while packs:
        failures = [(pack, lacking) for pack in packs if (lacking := ask(pack))]
        if len(failures) == len(packs) >= _HOPELESS_PACKS:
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
        outermost[:] = pairs  # The outermost object is the last to close.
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
    """Return a value as text. A model held to no schema writes a rating as a number, and a verdict as true or false."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return codec.dumps(value) if isinstance(value, int | float) else _as_text(value)
