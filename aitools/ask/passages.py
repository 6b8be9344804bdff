"""A question about a document is answered from passages, so the answer is checked for what passages cannot give."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from aitools.ask.agent import Agent, collect
from aitools.ask.checks import choice_check
from aitools.ask.question import Question, compose
from aitools.core.events import Notice
from aitools.core.messages import Message, Text, ToolResult, user_message
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params
from aitools.documents.citations import closest_place, share_shown, unseen_citations
from aitools.kept import document_calls, wording
from aitools.secrets.masker import Masker

_MAX_NAMED_CITATIONS = 5
_SCOPE_CHARACTERS = 1000  # The two ends of a longer question show what it asks for.
_LEAST_SHARE = 0.001
_WHOLE_SHARE = 0.97  # Headers and blank lines keep the measure from being exact.


def with_passages(
    question: Question, documents: Sequence[Path], tokens: int, seen: Iterable[Message], params: Params
) -> Question:
    """Return a follow-up with the passages for its own words, less those in the messages that go along anyway."""
    excerpts = document_calls.excerpts(documents, question.prompt, tokens, "\n".join(_shown(seen)))
    if not excerpts:
        return question
    (data,) = compose(wording.MORE_PASSAGES, excerpts, {**params, "context_format": DEFAULT_CONTEXT_FORMAT})
    *earlier, last = question.messages
    return question._replace(messages=(*earlier, last._replace(parts=(Text(f"{data}\n\n"), *last.parts))))


def require_answerable(
    agent: Agent, question: Question, documents: Sequence[Path], earlier: Sequence[Message], masker: Masker
) -> None:
    """Ask a model that cannot be trusted to call `needs_whole_input` whether the question needs every word."""
    if not (examples := agent.client.ask_for_scope):
        return
    with document_calls.opened(documents) as indexes:
        if share_shown(indexes, _shown([*earlier, *question.messages])) >= _WHOLE_SHARE:
            return
    asked = f"{agent.system} {question.prompt}".strip()
    if len(asked) > _SCOPE_CHARACTERS:
        asked = f"{asked[: _SCOPE_CHARACTERS // 2]} ... {asked[-_SCOPE_CHARACTERS // 2 :]}"
    judge = copy.copy(agent)
    judge.toolbox, judge.querying, judge.system, judge.for_person = None, None, examples.system or "", True
    judge.check = choice_check(("topic", "whole"))._replace(instruction="")
    messages = [*examples.messages, user_message(masker.mask(asked))]
    if not asked or collect(judge.start(messages, masker).events()).text == "whole":
        raise wording.needs_whole_input()


def source_line(agent: Agent, answer: str, question: str, messages: Iterable[Message]) -> str:
    """Return what follows the answer of a model that cannot cite: the place that is most like that answer."""
    if not agent.client.ask_for_scope or agent.check:
        return ""
    place = closest_place(answer, question, _shown(messages))
    return f"\n\nClosest passage: {place}" if place else ""


def reviewed(answer: str, documents: Sequence[Path], messages: Iterable[Message]) -> Iterator[Notice]:
    """Yield a note on the share of the documents that the `messages` hold, and a warning for a citation beyond them."""
    shown = list(_shown(messages))
    with document_calls.opened(documents) as indexes:
        share, unseen = share_shown(indexes, shown), unseen_citations(indexes, answer, shown)
    amount = f"about {share:.0%}" if share >= 0.01 else f"about {share:.1%}" if share >= _LEAST_SHARE else "under 0.1%"
    yield Notice("note", f"the model read {'all' if share >= _WHOLE_SHARE else amount} of the text")
    if unseen:
        listed = ", ".join(unseen[:_MAX_NAMED_CITATIONS]) + (" and more" if unseen[_MAX_NAMED_CITATIONS:] else "")
        yield Notice("warning", f"the answer cites {listed}, which the model was never shown")


def _shown(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        if message.role != "assistant":
            parts = (part for part in message.parts if isinstance(part, Text | ToolResult))
            yield from (part.text for part in parts if not (isinstance(part, ToolResult) and part.is_error))
