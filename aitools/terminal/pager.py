"""Shows a long document."""

from collections.abc import Iterable

import click

from aitools.terminal import console, screen


def show(blocks: Iterable[str]) -> None:
    """Print blocks of Markdown: plain off a terminal, and on one rendered, through PAGER if they overfill it."""
    if not screen.is_capable():
        console.write("\n\n".join(blocks) + "\n")
        return
    from aitools.terminal.markdown import render

    width, height = screen.size()
    # One by one, so that an answer that was cut off inside a code block does not turn the rest into code.
    text = "\n".join(render(block, width) for block in blocks)
    lines = click.unstyle(text).split("\n", height)
    if sum(max(1, -(-screen.cells(line) // width)) for line in lines) > height:
        click.echo_via_pager(text.removesuffix("\n"))
    else:
        console.write_bytes(text.encode())
