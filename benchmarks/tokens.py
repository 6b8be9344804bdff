"""Tokens that the formatter `table` saves, counted by a real tokenizer. The exit status is 1 if the target is missed.

pip install 'tokenizers>=1'
python benchmarks/tokens.py [--tokenizer HUB_REPO_OR_FILE]
"""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from aitools.core.messages import estimate_tokens
from aitools.core.params import resolve
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker

Count = Callable[[str], int]


def formatted(text: str, name: str) -> str:
    return Pipeline(resolve([{"format": name}]), Masker()).text(text)


def generated_records() -> dict[str, list[dict[str, Any]]]:
    chance = random.Random(0)
    pods = [
        {
            "metadata": {"name": f"api-{chance.randbytes(3).hex()}", "namespace": chance.choice(["shop", "billing"])},
            "spec": {"nodeName": f"node-{index % 7}", "containers": [{"name": "app", "image": "shop/api:1.4"}]},
            "status": {"phase": chance.choice(["Running", "Pending"]), "restartCount": chance.randrange(5)},
        }
        for index in range(200)
    ]
    orders = [
        {
            "id": 1000 + index,
            "country": chance.choice(["France", "Japan", "Brazil"]),
            "product": chance.choice(["desk lamp", "kettle", "chair"]),
            "quantity": chance.randrange(1, 9),
            "total": chance.randrange(100, 90000) / 100,
            "paid": chance.random() < 0.9,
        }
        for index in range(200)
    ]
    return {"pods": pods, "orders": orders}


def measure_tables(count: Count) -> bool:
    print(f"{'records':24}{'indented JSON / table':>24}{'estimate / real':>18}")
    ratios = []
    for name, records in generated_records().items():
        indented = json.dumps(records, indent=2)
        table = formatted(indented, "table")
        ratios.append(count(indented) / count(table))
        print(f"{name + ' (generated)':24}{ratios[-1]:23.1f}x{estimate_tokens(table) / count(table):18.2f}")
    return min(ratios) >= 2


def main() -> int:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    load = Tokenizer.from_file if os.path.isfile(arguments.tokenizer) else Tokenizer.from_pretrained
    tokenizer = load(arguments.tokenizer).compile()

    def count(text: str) -> int:
        return len(tokenizer.encode(text))

    with tempfile.TemporaryDirectory() as os.environ["AITOOLS_HOME"]:  # for the masking key
        return 0 if measure_tables(count) else 1


if __name__ == "__main__":
    sys.exit(main())
