"""What --pack saves in tokens, and what it costs in right answers.

    python -m benchmarks.packing tokens LABELLED.csv [--docetl PROGRAM]
    python -m benchmarks.packing accuracy LABELLED.csv MODELS FOLDER [--pack N] [--limit N]

The table has the columns `text` and `intent`. `tokens` needs the package tokenizers. For `accuracy`, MODELS is the
`models` folder of a cache that has the embedded model, and FOLDER keeps the answers, so that a run can be resumed.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from aitools.config.presets import LOCAL, PRESETS
from benchmarks.bench import BIN, table
from benchmarks.embedded import Bench
from tests.bulk.replies import each
from tests.server import Raw, Say, Seen, Server, completion

_PROMPT = "What does this customer of a bank want?"
_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tokens(path: Path, rows: list[dict[str, str]], docetl: Path | None) -> None:
    from tokenizers import Tokenizer

    tokenizer, server = Tokenizer.from_pretrained(_TOKENIZER).compile(), Server()

    def count(text: str) -> int:
        return len(tokenizer.encode(text))

    def sent(seen: Seen) -> int:
        """The messages, and the schema of the answer, which DocETL gives as a tool's."""
        schemas = [tool["function"]["parameters"] for tool in seen.body.get("tools", ())]
        schemas += [form["json_schema"]["schema"]] if (form := seen.body.get("response_format")) else []
        return sum(map(count, [*seen.texts, *(json.dumps(schema, separators=(",", ":")) for schema in schemas)]))

    own, found = sum(count(row["text"]) for row in rows), []
    with tempfile.TemporaryDirectory() as home:
        settings = {"version": 1, "params": {"model": "bench:m"}, "providers": {"bench": {"url": server.url}}}
        Path(home, "settings.json").write_text(json.dumps(settings))
        Path(home, "lines").write_text("".join(" ".join(row["text"].split()) + "\n" for row in rows))
        env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": home, "AITOOLS_HOME": home, "OLLAMA_HOST": server.root}
        commands = {f"ai-map --pack {n}": ["ai-map", "--pack", str(n), _PROMPT, "lines"] for n in (1, 10, 40)}
        if docetl:
            commands["DocETL"] = [str(docetl), "run", _pipeline(Path(home), path)]
            env |= {"OPENAI_API_BASE": server.url, "OPENAI_API_KEY": "x", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            # It would download a tokenizer, of which its own dependency holds a copy.
            env["TIKTOKEN_CACHE_DIR"] = str(next(docetl.parents[1].glob("lib/*/site-packages/litellm/*/tokenizers")))
        for name, command in commands.items():
            server.default = _tool_call if name == "DocETL" else each()
            server.requests.clear()
            subprocess.run(command, env=env, cwd=home, check=True, stdout=subprocess.DEVNULL)
            total = sum(map(sent, server.requests))
            found.append((name, len(server.requests), f"{total / len(rows):.1f}", f"{(total - own) / len(rows):.1f}"))
    table(f"Input tokens for {len(rows)} records", ["", "Requests", "For each record", "Beyond its own"], found)


def _tool_call(seen: Seen) -> Raw:
    """The reply that DocETL expects."""
    return Raw(completion(Say(calls=[("send_output", {"answer": "x"})]), seen.body, 0).body | {"model": "m"})


def _pipeline(home: Path, path: Path) -> str:
    """DocETL's form of the same job. JSON is YAML too."""
    operation = {"name": "ask", "type": "map", "prompt": _PROMPT + "\n{{ input.text }}"}
    pipeline = {
        "default_model": "openai/gpt-4o-mini",
        "datasets": {"rows": {"type": "file", "path": str(path.absolute())}},
        "operations": [operation | {"output": {"schema": {"answer": "string"}}}],
        "pipeline": {
            "steps": [{"name": "all", "input": "rows", "operations": ["ask"]}],
            "output": {"type": "file", "path": "out.json"},
        },
    }
    (home / "pipeline.yaml").write_text(json.dumps(pipeline))
    return "pipeline.yaml"


def accuracy(rows: list[dict[str, str]], models: Path, folder: Path, pack: int) -> None:
    choices = ",".join(sorted({row["intent"] for row in rows}))
    command = ["ai-map", "-v", "-p", "temperature=0", "--choices", choices, "--pack", str(pack), "--output", "jsonl"]
    command += ["--resume", str(folder / f"pack-{pack}.resume"), _PROMPT, str(folder / "lines")]
    (folder / "lines").write_text("".join(re.sub(r"\s+", " ", row["text"]).strip() + "\n" for row in rows))
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(Path(home), models, str(PRESETS[LOCAL].model))
        try:
            answers = [json.loads(line)["output"] for line in bench.run(*command)[0].splitlines()]
        finally:
            bench.run("ai-provider", "stop")
    if len(answers) < len(rows):
        sys.exit(f"the run ended after {len(answers)} records")
    right = sum(answer == row["intent"] for answer, row in zip(answers, rows, strict=True))
    print(f"--pack {pack}: {right} of {len(rows)} right, {answers.count(None)} failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["tokens", "accuracy"])
    parser.add_argument("labelled", type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--docetl", type=Path)
    parser.add_argument("--pack", type=int, default=1)
    parser.add_argument("--limit", type=int)
    given = parser.parse_args()
    with given.labelled.open(newline="") as file:
        rows = list(csv.DictReader(file))[: given.limit]
    if given.measure == "tokens":
        tokens(given.labelled, rows, given.docetl)
    else:
        models, folder = given.folders
        accuracy(rows, models, folder, given.pack)


if __name__ == "__main__":
    main()
