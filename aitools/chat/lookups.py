"""Offers the look-up tools for the length of one question."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice

from aitools.chat.agent import Agent
from aitools.chat.inputs import needs_tools
from aitools.chat.recorder import StoredThread
from aitools.core.errors import UsageError
from aitools.core.records import ANSWERED
from aitools.lookup import kept
from aitools.lookup.tools import Lookups

_MOST_EARLIER = 8  # turns with data


@contextmanager
def looking_up(agent: Agent, name: str, thread: StoredThread | None, *, is_new: bool) -> Iterator[None]:
    """Let the agent reach the kept data called `name`, and what is left of the thread's earlier data.

    The data `is_new` if it came with this question.
    """
    if "tools" not in agent.client.provider.supports:
        raise needs_tools(agent.params)
    if not (latest := kept.find(name)):
        raise UsageError(
            "the data that this question is about is no longer kept: "
            "it expired, made room for other data, or was removed or damaged.\n"
            "Pipe it in again, or start afresh with --new."
        )
    turns = thread.chat.store.turns(thread.chat.name, thread.name, with_data=True) if thread else ()
    earlier = dict.fromkeys(turn.kept for turn in islice(turns, _MOST_EARLIER) if turn.status in ANSWERED)
    found = [latest, *filter(None, (kept.find(other) for other in earlier if other != name))]
    own = agent.toolbox
    with ExitStack() as stack:
        data = [stack.enter_context(closing(each)) for each in found]
        agent.toolbox = lookups = stack.enter_context(closing(Lookups(data, agent.params, own)))
        # A follow-up may need no query, but one whose answer has a fixed form could not choose to make one.
        agent.querying = lookups.querying if is_new or agent.check else lookups.querying._replace(is_due=False)
        try:
            yield
        finally:
            agent.toolbox, agent.querying = own, None
