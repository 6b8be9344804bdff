"""The tool loop. It needs no store: it adds to a list of messages, and yields an event after each addition."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing

from aitools.core import codec
from aitools.core.errors import IncompleteError
from aitools.core.events import Event, Reply, ToolFinished, ToolStarted
from aitools.core.messages import Message, ToolCall, ToolResult
from aitools.core.toolbox import Outcome, Toolbox
from aitools.pipe.secrets.spelling import holds_placeholder

Call = Callable[[list[Message]], Iterator[Event]]
Present = Callable[[Outcome, int], ToolResult]
"""Turns an outcome into what the model reads, given how many results must still share the room that is left."""


def run_loop(
    messages: list[Message], call: Call, toolbox: Toolbox | None, present: Present, limit: int, lookups: Collection[str]
) -> Generator[Event, None, Reply]:
    """Call the model, and the tools that it asks for, until it answers. `messages` may end in unanswered calls.

    Only the tools named in `lookups` may be given a placeholder, since their data holds the same ones.
    """
    for _ in range(limit):
        yield from _answer_calls(messages, toolbox, present, lookups)
        for event in call(messages):
            if isinstance(event, Reply):
                reply = event
                messages.append(reply.message)
            yield event
        if not reply.message.calls:
            return reply
    raise IncompleteError(
        "the model was still calling tools when max_interactions was used up.\n"
        f"Go on with 'ai-send --retry', or raise it with 'ai-param set max_interactions {max(2 * limit, 20)}'."
    )


def _answer_calls(
    messages: list[Message], toolbox: Toolbox | None, present: Present, lookups: Collection[str]
) -> Iterator[Event]:
    asking = len(messages) - (2 if messages[-1].role == "tool" else 1)
    calls = messages[asking].calls
    results: dict[str, ToolResult | None] = dict.fromkeys(call.id for call in calls)  # in the order of the calls
    results |= {result.call_id: result for result in messages[-1].results}
    waiting = [call for call in calls if not results[call.id]]
    if not waiting:
        return
    unasked, left = [], len(waiting)
    with closing(_run(waiting, toolbox, lookups)) as happenings:
        for happening in happenings:
            if isinstance(happening, ToolStarted):
                yield happening
            elif happening.unasked:
                unasked.append(happening.call.name)
            else:
                result = results[happening.call.id] = present(happening, left)
                left -= 1
                messages[asking + 1 :] = [Message("tool", tuple(filter(None, results.values())))]
                yield ToolFinished(result)
    if unasked:
        raise IncompleteError(
            f"the tool {unasked[0]!r} did not run: it needs a yes, and there is no terminal to ask on.\n"
            f"Allow it with 'ai-tool trust {unasked[0]}' (and its -c CHAT or --global), "
            "or for one send with -y, unless 'ai-tool list' shows it as foreign."
        )


def _run(
    calls: list[ToolCall], toolbox: Toolbox | None, lookups: Collection[str]
) -> Generator[ToolStarted | Outcome, None, None]:
    allowed = []
    for call in calls:
        if toolbox is None:
            yield Outcome(call, "There are no tools. Answer without one.", is_error=True)
        elif call.name in lookups:
            allowed.append(call)
        elif holds_placeholder(repr(codec.loads_or_text(call.arguments))):  # parsed, since JSON can escape any letter
            yield Outcome(call, "Refused: MASKED_... stands for a hidden secret, and cannot be used.", is_error=True)
        else:
            allowed.append(call)
    if toolbox and allowed:
        yield from toolbox.run(allowed)
