"""Condenses the turns that leave the context, for `on_full=summarize`."""

from collections.abc import Callable, Iterator, Sequence

from aitools.chat.context import cut_text
from aitools.core import tokens
from aitools.core.messages import Attachment, Text, ToolCall
from aitools.core.records import Turn

_MOST_WORDS = 400
_TOKENS_PER_WORD_OF_SUMMARY = 12  # keeps a summary to about an eighth of the context
_PROMPT = """<conversation>
{conversation}
</conversation>
Summarize the conversation above in at most {words} words, for whoever carries it on. Keep names, numbers, decisions \
and open questions. Reply with the summary alone."""


def summarize(summary: str, turns: Sequence[Turn], budget: int, ask: Callable[[str], str]) -> str:
    """Extend `summary` by `turns`, in as many requests of about `budget` tokens as they need."""
    words = max(20, min(_MOST_WORDS, budget // _TOKENS_PER_WORD_OF_SUMMARY))
    for transcript in _batches(turns, budget):
        conversation = f"Earlier: {summary}\n\n{transcript}" if summary else transcript
        summary = cut_text(ask(_PROMPT.format(conversation=conversation, words=words)).strip(), words * 10)
    return summary


def _batches(turns: Sequence[Turn], budget: int) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for turn in turns:
        lines = list(_lines(turn))
        if turn.size > budget:
            lines = [cut_text(line, budget // len(lines)) for line in lines]
        if batch and size + turn.size > budget:
            yield "\n".join(batch)
            batch, size = [], 0
        batch += lines
        size += sum(map(tokens.estimate, lines))
    if batch:
        yield "\n".join(batch)


def _lines(turn: Turn) -> Iterator[str]:
    for message in turn.messages:
        for part in message.parts:
            if isinstance(part, Attachment):
                yield f"user attached {part.name}"
            elif isinstance(part, ToolCall):
                yield f"assistant called {part.name}({part.arguments})"
            else:
                yield f"{message.role if isinstance(part, Text) else part.name}: {part.text}"
