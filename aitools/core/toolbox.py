"""The tool loop reaches tools only through this interface, so that it need not import them."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, Protocol

from aitools.core.events import ToolStarted
from aitools.core.messages import ToolCall, ToolSpec


class Proposal(ToolCall):
    """A Proposal is a call that needs the user's approval.

    It also says what would really run, since a tool from another host can have any name.
    """

    runs: str
    foreign: bool  # true if the tool was added or changed on another host


Approve = Callable[[Proposal], Literal["yes", "no", "always"] | None]
"""An Approve asks the user about a call, and returns None if there is nobody to ask."""

EditState = Callable[[], AbstractContextManager[dict[str, Any]]]
"""An EditState holds the chat's state lock and yields the state, which is saved unless the block raises."""

STATE_LOCK_VARIABLE = "AITOOLS_STATE_LOCK"
"""This names the chat whose state a tool has locked, so that a command started by that tool fails and does not hang."""

IN_TOOL_VARIABLE = "AITOOLS_IN_TOOL"
"""This is set for all user code that we run, so that a send which it starts does not continue our caller's thread."""

UNSAVED_VARIABLE = "AITOOLS_UNSAVED"
"""This is set for the tools of a send that saves nothing in the usual store, so that their own sends do not either."""


class Outcome(NamedTuple):
    call: ToolCall
    value: Any  # text, or a JSON value for the chat's formatter
    is_error: bool = False
    unasked: bool = False  # true if the call needed approval, and there was nobody to ask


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
