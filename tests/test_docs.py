"""Runs the examples in the README and the docs: each page's `sh` and `python` blocks, in order, in one folder."""

import json
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```$", page.read_text())


def example_of(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: example_of(each) for name, each in schema.get("properties", {}).items()}
    return {"integer": 1, "number": 1, "boolean": True, "array": []}.get(schema.get("type"), "text")


def obliging(request):
    """A model that gives whatever form of answer is asked for."""
    question = str(request.texts[-1])
    if "nothing but JSON" in question:
        schema = json.JSONDecoder().raw_decode(question.partition("JSON Schema: ")[2] or "{}")[0]
        return json.dumps(example_of(schema))
    if choice := re.search(r"and nothing else: ([^,]+)", question):
        return choice[1]
    return "yes" if "one word: yes or no." in question else "```\ntrue\n```" if "fenced code" in question else "ok"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(ai, server, page):
    server.default = obliging
    (ai.folder / "examples").symlink_to(ROOT / "examples")
    script = ["set -ex"]
    for language, code in blocks(page):
        if language == "sh":
            script.append(code)
        elif named := re.match(r"# (\w+\.py)\n", code):
            ai.write(named[1], code)
        else:
            script.append(f"python -c {shlex.quote(code)}")
    assert "Traceback" not in ai.sh("\n".join(script)).err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
