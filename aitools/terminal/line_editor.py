"""The line editor reads one message for `talk`, with history and completion."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output
from prompt_toolkit.shortcuts import CompleteStyle

from aitools.terminal import console
from aitools.terminal.console import one_line, visible

Suggest = Callable[[str], Iterable[tuple[str, int]]]
"""A Suggest maps the text before the cursor to completions, each with the number of characters that it replaces."""


class _Completer(Completer):
    def __init__(self, suggest: Suggest) -> None:
        self._suggest = suggest

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        for word, replaced in self._suggest(document.text_before_cursor):
            yield Completion(word, -replaced, display=one_line(word))


def read(label: str, recall: Sequence[str], suggest: Suggest) -> str | None:
    """Read a message. Return None after Ctrl-D, and an empty message after Ctrl-C. No history file is written."""
    keys = KeyBindings()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    session: PromptSession[str] = PromptSession(
        [("bold ansigreen" if console.has_colour() else "bold", f"{one_line(label)}> ")],
        history=InMemoryHistory([visible(line) for line in recall]),
        completer=_Completer(suggest),
        complete_style=CompleteStyle.READLINE_LIKE,
        complete_while_typing=False,
        key_bindings=keys,
        enable_suspend=True,
        output=create_output(always_prefer_tty=True),
    )
    try:
        return session.prompt()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return None
