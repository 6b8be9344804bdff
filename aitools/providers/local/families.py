"""The kinds of model that we know well enough to convert, and to give a chat template of our own."""

from pathlib import Path
from typing import NamedTuple

from aitools.providers.local.header import Header


class Family(NamedTuple):
    name: str
    architecture: str  # this and the tokenizer, as llama.cpp calls them
    tokenizer: str
    quantization: str  # of a file that we convert
    converted_share: float  # the size of that file over that of the original weights, rounded up

    def template(self) -> str:
        return Path(__file__).with_name(f"{self.name}.jinja").read_text(encoding="utf-8")


SMOLLM2 = Family("smollm2", "llama", "smollm", "Q8_0", 0.6)  # at 4 bits it is hardly faster, and answers worse
SMOLLM3 = Family("smollm3", "smollm3", "smaug-bpe", "Q4_0", 0.35)


def of(header: Header) -> Family | None:
    if header.architecture == SMOLLM3.architecture:
        return SMOLLM3
    return SMOLLM2 if header.tokenizer == SMOLLM2.tokenizer else None
