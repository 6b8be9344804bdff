"""This is the one place where a command's end becomes a message and an exit status.

It stands outside click, whose own handling exits 1 on Ctrl-C, on its errors and on a closed pipe. Here 1 means "no".
"""

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from aitools.commands.base import TRACEBACK_OPTION
from aitools.core.errors import AitoolsError, Status
from aitools.terminal.console import Console

COMPLETE_VARIABLE = "_AITOOLS_COMPLETE"
_OBJECTS_PER_COLLECTION = 50_000  # This is more than the remaining imports make, and they leave no garbage.


class Terminated(BaseException):
    """Terminated is raised on SIGTERM or SIGHUP, so that tools are stopped and the turn is recorded on the way out."""


def run(command: click.Command) -> NoReturn:
    """Run a command as this process. Its callback may return an exit status, and finds the `Console` in `ctx.obj`."""
    gc.freeze()  # What is imported so far lives until exit, so scanning it again only costs time.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:  # It is closed, so the next file or socket would get its number, and the answer with it.
            os.open(os.devnull, os.O_RDONLY)
    if shell := os.environ.get(COMPLETE_VARIABLE):
        from aitools.commands.completion import reply

        reply(command, shell, sys.argv[1:])
        sys.exit(Status.OK)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    try:
        status = invoke(command, sys.argv[1:], Console(str(command.name)))
    except KeyboardInterrupt:
        _die_by(signal.SIGINT)
    except Terminated as stop:
        _die_by(stop.args[0])
    except BrokenPipeError:
        _die_by(signal.SIGPIPE)
    gc.freeze()
    sys.exit(status)


def invoke(command: click.Command, arguments: list[str], console: Console) -> int:
    """Run a command, report its failure if it fails, and return its status."""
    try:
        with command.make_context(command.name, list(arguments), obj=console) as context:
            return int(command.invoke(context) or Status.OK)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    except BrokenPipeError:
        raise
    except Exception as error:
        if TRACEBACK_OPTION in arguments:
            import traceback

            traceback.print_exc()
        message, status = _describe(error)
        console.say(message)
        return status
    finally:
        console.end_progress()


def _describe(error: Exception) -> tuple[str, Status]:
    """Return the message and the exit status for an error."""
    if isinstance(error, AitoolsError):
        return str(error), error.status
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        return error.format_message() + (f"\nTry '{context.command_path} --help'." if context else ""), Status.USAGE
    advice = f"This is a bug in aitools; {TRACEBACK_OPTION} shows where."
    return f"{type(error).__name__}: {error}\n{advice}", Status.BUG


def _terminate(number: int, frame: object) -> NoReturn:
    raise Terminated(number)


def _die_by(number: int) -> NoReturn:
    """End by the signal itself: a shell stops its loop only when it sees that."""
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
