import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

import aitools

LEVELS = [
    {"commands", "api"},
    {"terminal"},
    {"chats", "watching"},
    {"bulk"},
    {"ask"},
    {"kept", "costs"},
    {"input", "providers", "tools", "store"},
    {"sources", "secrets", "embedded"},
    {"tables", "logs", "documents", "protocols"},
    {"process", "net"},
    {"config"},
    {"core"},
]
SOURCE = Path(aitools.__file__).parent
COMMANDS = ["chat", "grep", "map", "param", "provider", "query", "reset", "send", "state", "tool", "watch"]
HEAVY = {"httpx", "pydantic", "rich", "prompt_toolkit", "jsonschema", "psycopg", "duckdb", "genai_prices"}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def test_imports_point_down():
    level = {package: number for number, packages in enumerate(LEVELS) for package in packages}
    wrong = []
    for path in {*SOURCE.rglob("*.py")} - {SOURCE / "__init__.py"}:
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imported(path) if name.startswith("aitools.")} - {own, "__version__"}
        wrong += [f"{path} imports {package}" for package in used if level[package] <= level[own]]
    assert wrong == []


def test_no_modules_import_each_other_even_lazily_or_for_types():
    files = {".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items() if path != SOURCE / "__init__.py"}
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imported(path)} & files.keys()
        for module, path in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_no_two_public_classes_share_a_name():
    trees = [ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_commands_build_no_request():
    used = {name for path in SOURCE.glob("commands/*.py") for name in imported(path)}
    below = ("Masker", "Window", "Agent", "Client", "Request", "make_question")
    assert [name for name in used if name.rpartition(".")[2] in below or "aitools.secrets" in name] == []


def test_dir_shows_the_public_names():
    assert set(dir(aitools)) == {*aitools.__all__, "__version__"}
    assert all(getattr(aitools, name) for name in aitools.__all__)


def loaded_by(ai, line):
    ran = ai.sh(line, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return {row.rpartition("|")[2].strip() for row in ran.err.splitlines()}


@pytest.mark.parametrize(
    "line",
    [*(f"ai-{name} --help" for name in COMMANDS), "ai-chat list", "ai-param", "ai-tool", "ai-provider", "ai-state"],
)
def test_help_and_listings_load_nothing_heavy(ai, line):
    loaded = loaded_by(ai, line)
    assert "click" in loaded
    assert not loaded & HEAVY


def test_a_plain_send_loads_only_httpx(ai):
    assert loaded_by(ai, "echo data | ai-send q") & HEAVY == {"httpx"}


def test_importing_the_library_loads_none_of_it(ai):
    assert {name for name in loaded_by(ai, "python -c 'import aitools'") if "aitools" in name} == {"aitools"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_examples_and_a_version(script_runner, name):
    assert f"ai-{name} " in script_runner.run([f"ai-{name}", "-h"], check=True).stdout.partition("Examples:")[2]
    assert (
        script_runner.run([f"ai-{name}", "--version"], check=True).stdout
        == f"ai-{name} (aitools) {aitools.__version__}\n"
    )


def test_a_bug_is_status_70_with_no_traceback_unless_asked(ai):
    script = ai.write("bug.py", "from aitools.commands import reset\nreset.Selection = None\nreset.main()\n")
    ran = ai.sh(f"python {script}", status=70)
    assert ("bug in aitools" in ran.err, "Traceback" in ran.err) == (True, False)
    assert "Traceback" in ai.sh(f"python {script} --traceback", status=70).err
