"""Shows a long document as it is made, so that its start does not wait for its end."""

from collections.abc import Iterable
from itertools import chain

import click

from aitools.core import jsonstream
from aitools.terminal import console, screen

_BUFFER = 8192  # characters


def show(blocks: Iterable[str]) -> None:
    """Print blocks of Markdown: plain off a terminal, and on one rendered, through PAGER if they overfill it."""
    if not screen.is_capable():
        write_blocks(blocks)
        return
    from aitools.terminal.markdown import render

    width, height = screen.size()
    # One by one, so that an answer that was cut off inside a code block does not turn the rest into code.
    rendered = (("\n" if number else "") + render(block, width) for number, block in enumerate(blocks))
    start = ""
    for text in rendered:
        start += text
        lines = click.unstyle(start).split("\n", height)
        if sum(max(1, -(-screen.cells(line) // width)) for line in lines) > height:
            click.echo_via_pager(chain([start], rendered))
            return
    console.write_bytes(start.encode())


def write_blocks(blocks: Iterable[str]) -> None:
    _write(("\n\n" if number else "") + block for number, block in enumerate(blocks))


def write_json(value: object, *, indent: bool) -> None:
    """`value` may hold iterators and `jsonstream.Members`."""
    _write(jsonstream.pieces(value, indent=indent))


def _write(pieces: Iterable[str]) -> None:
    text = ""
    for piece in pieces:
        text += piece
        if len(text) > _BUFFER:
            console.write(text)
            text = ""
    console.write(text + "\n")
