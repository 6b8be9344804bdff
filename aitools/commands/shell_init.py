"""ai-chat shell-init: turns on the completions and the manual pages that were installed with the commands."""

from pathlib import Path

import click

import aitools
from aitools.commands.base import Command
from aitools.core.errors import UsageError
from aitools.terminal.console import write_line

SCRIPTS = {"bash": "aitools.bash", "zsh": "aitools.zsh", "fish": "aitools.fish"}
EXAMPLES = ('eval "$(ai-chat shell-init bash)"', 'eval "$(ai-chat shell-init zsh)"', "ai-chat shell-init fish | source")

# An empty entry in MANPATH stands for the system's own pages.
_POSIX = """source {script}
case ":${{MANPATH-}}:" in *:{pages}:*) ;; *) export MANPATH={pages}:"${{MANPATH-}}" ;; esac"""
_FISH = """source {script}
set -q MANPATH; or set -gx MANPATH ''
contains -- {pages} $MANPATH; or set -gx MANPATH {pages} $MANPATH"""


@click.command("shell-init", cls=Command, examples=EXAMPLES)
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
def shell_init(shell: str) -> None:
    """Print shell code that turns on tab completion and the manual pages of all the commands.

    Put the example for your shell in ~/.bashrc, ~/.zshrc or ~/.config/fish/config.fish.
    """
    import shlex

    def quote(path: Path) -> str:
        return shlex.quote(str(path)).replace("\\", "\\\\" if shell == "fish" else "\\")

    scripts, pages = _installed()
    write_line(
        (_FISH if shell == "fish" else _POSIX).format(script=quote(scripts / SCRIPTS[shell]), pages=quote(pages))
    )


def _installed() -> tuple[Path, Path]:
    """The folders of the scripts and the pages: at the top of a checkout, else under the installation's prefix."""
    above = Path(aitools.__file__).parents[1:]
    places = [(above[0] / "completions", above[0] / "man")]
    places += [(prefix / "share/aitools/completions", prefix / "share/man") for prefix in above]
    for scripts, pages in places:
        if (scripts / SCRIPTS["bash"]).exists():
            return scripts, pages
    raise UsageError("share/aitools/completions is missing from this installation; install aitools again")
