import re
import shutil
import tomllib
from pathlib import Path

import click
import pytest

from aitools.core import params
from aitools.core.errors import Status
from scripts import generate, manual_text

ROOT = Path(__file__).parents[2]
PROGRAMS = sorted(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"])

needs_man = pytest.mark.skipif(not (shutil.which("man") and shutil.which("groff")), reason="man is not installed")


def page(ai, name):
    ran = ai.sh(f'eval "$(ai-chat shell-init bash)"; MANWIDTH=80 man --warnings=w {name}')
    assert ran.err == ""
    return ran.out


def test_the_committed_files_are_what_the_commands_generate():
    paths = (*ROOT.glob("man/*/*"), *ROOT.glob("completions/*"))
    committed = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    assert committed == generate.files(), "run: python -m scripts.generate"


def test_every_installed_command_and_status_is_covered():
    assert [command.name for command in generate.commands()] == PROGRAMS
    assert set(Status) <= manual_text.STATUSES.keys()


@needs_man
@pytest.mark.parametrize("command", generate.commands(), ids=lambda command: command.name)
def test_a_page_has_every_option_and_example(ai, command):
    shown = page(ai, command.name)
    flat = " ".join(shown.replace("\\\n", "").split())
    assert {"SYNOPSIS", "EXAMPLES", "EXIT STATUS", "ENVIRONMENT"} <= set(shown.splitlines())
    for each in (command, *getattr(command, "commands", {}).values()):
        assert each.examples
        for example in each.examples:
            assert " ".join(example.split()) in flat
        for option in (option for option in each.params if isinstance(option, click.Option) and not option.hidden):
            assert option.help, option.name
            assert option.help in flat
            assert all(re.search(rf" {name}\b", flat) for name in (*option.opts, *option.secondary_opts))


@needs_man
@pytest.mark.parametrize("name", ["aitools", "ai-param", "ai-send"])
def test_every_parameter_is_described(ai, name):
    flat = " ".join(page(ai, name).split())
    for param in params.PARAMS.values():
        assert f"{param.name} {param.description}" in flat


@needs_man
@pytest.mark.parametrize(
    ("shell", "line"), [("zsh -f", 'eval "$(ai-chat shell-init zsh)"'), ("fish -N", "ai-chat shell-init fish | source")]
)
def test_one_line_puts_the_pages_before_the_systems_own(ai, shell, line):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"{shell} is not installed")
    ran = ai.sh(f"{shell} -c '{line}; {line}; man -w ai-send; printenv MANPATH'")
    found, path = ran.out.splitlines()
    assert path == f"{Path(found).parents[1]}:"
