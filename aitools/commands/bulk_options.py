"""The options that ai-map and ai-grep share."""

from collections.abc import Callable
from typing import Any

import click

from aitools.commands import options

_MOST_JOBS = 512  # each takes a thread and a file descriptor

files_argument = click.argument(
    "files", nargs=-1, metavar="[FILE]...", type=click.Path(readable=False, allow_dash=True)
)
work_options: Callable[[Any], Any] = options.together(
    options.fields_option,
    options.encoding_option,
    click.option(
        "-j",
        "--jobs",
        metavar="N",
        type=click.IntRange(1, _MOST_JOBS),
        default=8,
        show_default=True,
        help="Requests at once.",
    ),
    click.option("--tools", is_flag=True, help="Offer the chat's tools."),
    options.yes_option,
    click.option("--dry-run", is_flag=True, help="Print the first request and an estimate for all; send nothing."),
)
