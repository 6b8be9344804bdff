"""Asks about a tool call or a large bill on the terminal. Stdin holds data, which must never answer for the user."""

import os
from typing import Literal

from aitools.core import codec
from aitools.core.toolbox import Proposal
from aitools.terminal.console import clear_indicators

Answer = Literal["yes", "no", "always"]

_ANSWERS: dict[str, Answer] = {"y": "yes", "yes": "yes", "a": "always", "always": "always"}
_ANSWERS |= {"n": "no", "no": "no", "": "no"}


def ask(call: Proposal) -> Answer | None:
    """The user's answer, or None if there is no terminal."""
    return _ask(_question(call), "Run it? [y]es, [N]o, [a]lways: ")


def confirm(statement: str) -> bool:
    """Whether to go on. With no terminal, nobody objects."""
    return _ask(f"{statement}\n", "Go on? [y]es, [N]o: ") != "no"


def _ask(introduction: str, question: str) -> Answer | None:
    import termios

    clear_indicators()
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        return None
    try:
        with open(terminal, "w", encoding="utf-8", closefd=False) as screen:
            # What was typed before the question could be seen is no answer to it.
            termios.tcflush(terminal, termios.TCIFLUSH)
            screen.write(introduction)
            while True:
                screen.write(question)
                screen.flush()
                line = _read_line(terminal)
                if line is None:
                    screen.write("\n")
                    return "no"
                if answer := _ANSWERS.get(line.strip().lower()):
                    return answer
    except (OSError, termios.error):
        return None
    finally:
        os.close(terminal)


def _read_line(terminal: int) -> str | None:
    """None at the end of input. A pager on the same terminal may have put it in raw mode, where Enter is a return."""
    line = b""
    while not line.endswith((b"\n", b"\r")):
        if not (chunk := os.read(terminal, 1024)):
            return None
        line += chunk
    return line.decode(errors="replace")


def _question(call: Proposal) -> str:
    try:  # as the tool will get them: with no padding, and no second key of the same name to hide behind
        arguments = codec.dumps(codec.loads(call.arguments))
    except ValueError:
        arguments = call.arguments
    lines = [f"The model wants to call: {call.name} {arguments}", f"  This runs {call.runs}"]
    if call.foreign:
        lines.append("  The tool was added or changed on another host.")
    # Stricter than `visible`: characters that take no room could hide a part of the call.
    return "".join("".join(x if x.isprintable() else ascii(x)[1:-1] for x in line) + "\n" for line in lines)
