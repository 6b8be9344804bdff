"""A watch's events are put into words for a mail, or into JSON, and may be handed to a command."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Literal, NamedTuple

from aitools.core import codec
from aitools.core.errors import IncompleteError

_COMMAND_SECONDS = 300  # A command that hangs would keep every later run out.


class WatchEvent(NamedTuple):
    """A WatchEvent is something that a watch tells. Only a dry run gives a `finding`."""

    event: Literal["alert", "resolved", "gap", "finding"]
    watch: str
    time: str  # in ISO form, on the log's clock
    report: str
    findings: Sequence[str] = ()  # These are our own sentences, with counts and times.
    lines: Sequence[str] = ()
    incident: int | None = None  # An alert and its resolution have the same number.


def shown_time(time: float, offset: int | None = None) -> str:
    """Write a time as a clock in a zone shows it, which by default is this machine's."""
    zone = None if offset is None else timezone(timedelta(seconds=offset))
    return datetime.fromtimestamp(time, UTC).astimezone(zone).isoformat(" ", "seconds")[:19]


def iso_time(time: float, offset: int, *, has_zone: bool) -> str:
    """Write a time on a log's clock. A zone that the log does not state would be a guess, and is left out."""
    moment = datetime.fromtimestamp(int(time), timezone(timedelta(seconds=offset)))
    return (moment if has_zone else moment.replace(tzinfo=None)).isoformat()


def as_json_lines(events: Iterable[WatchEvent]) -> str:
    return "".join(f"{codec.dumps(event._asdict())}\n" for event in events)


def as_text(events: Iterable[WatchEvent]) -> str:
    """Return the events as a mail. Only a heading starts at the margin.

    So neither a log nor a model can forge one, or write a line such as `~!command`, which some mail programs obey.
    """
    return "\n".join(map(_as_text, events))


def _as_text(event: WatchEvent) -> str:
    number = f", incident {event.incident}" if event.incident else ""
    heading = f"{event.event.upper()} {event.watch}{number}, {event.time[:19].replace('T', ' ')}"
    parts = [
        event.report,
        "\n".join(f"- {finding}" for finding in event.findings),
        "\n".join(f"  {line}" for line in event.lines),
    ]
    body = "\n\n".join(filter(None, parts)).split("\n")
    return "".join([f"{heading}\n", *(f"  {line}\n" if line else "\n" for line in body)])


def hand_to(command: str, text: str) -> None:
    """Run the user's command in a shell, with the text on its stdin alone. Raise an error unless it succeeds."""
    import subprocess

    from aitools.process.child import ending

    try:
        ran = subprocess.run(command, shell=True, input=text.encode(errors="replace"), timeout=_COMMAND_SECONDS)
        failure = ending(ran.returncode) if ran.returncode else ""
    except subprocess.TimeoutExpired:
        failure = f"was stopped after {_COMMAND_SECONDS} seconds"
    if failure:
        raise IncompleteError(f"the command of --exec {failure}; the next run will give it these events again")
