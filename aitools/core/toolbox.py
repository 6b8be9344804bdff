"""This is all that the tool loop asks of tools, so that it need not import them."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

from aitools.core.events import ToolStarted
from aitools.core.messages import ToolCall, ToolSpec


class Proposal(ToolCall):
    """A call that needs a yes, with what the user must know besides its name, which a foreign tool chooses freely."""

    runs: str
    foreign: bool  # the tool was added or changed on another host


Approve = Callable[[Proposal], Literal["yes", "no", "always"] | None]
"""Asks the user about a call. None means that there is nobody to ask."""

EditState = Callable[[], AbstractContextManager[dict[str, Any]]]
"""Holds the chat's state lock and gives the state, which is saved unless the block raises."""

STATE_LOCK_VARIABLE = "AITOOLS_STATE_LOCK"
"""Names the chat whose state a tool holds, so that a command started by that tool fails instead of waiting for it."""

IN_TOOL_VARIABLE = "AITOOLS_IN_TOOL"
"""Set for all user code that we run, so that a send which it starts follows up on nobody's thread."""

UNSAVED_VARIABLE = "AITOOLS_UNSAVED"
"""Set for the tools of a send that saves nothing in the usual store, so that the sends which they start do not."""


class Outcome(NamedTuple):
    call: ToolCall
    value: Any  # text, or a JSON value for the chat's formatter
    is_error: bool = False
    unasked: bool = False  # it needed a yes, and there was nobody to ask


class Toolbox(Protocol):
    @property
    def specs(self) -> Sequence[ToolSpec]: ...

    def run(self, calls: Sequence[ToolCall]) -> Generator[ToolStarted | Outcome, None, None]:
        """Run one reply's calls at the same time, and yield exactly one outcome for each, as soon as it is known.

        A call starts only after its `ToolStarted` has been taken. Whatever goes wrong in a call is its outcome.
        Closing the generator stops what still runs.
        """

    def close(self) -> None:
        """Stop every process that was started."""
