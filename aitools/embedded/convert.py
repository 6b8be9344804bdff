"""A SmolLM2 or SmolLM3 model is repacked from safetensors as one GGUF file, a few rows at a time to save memory."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from tqdm import tqdm  # type: ignore[import-untyped]

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.embedded.gguf_files import SMOLLM2, SMOLLM3, Family

DESCRIPTIONS = ("config.json", "tokenizer.json")
_BLOCK_VALUES = 1 << 20
_MAX_INDEX_BYTES = 1 << 27  # A damaged file may state any length for its index.
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_Q8, _F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
# A family is known by the model's type and the steps of its pre-tokenizer.
_FAMILIES: dict[tuple[Any, ...], Family] = {
    ("llama", "Digits", "ByteLevel"): SMOLLM2,
    ("smollm3", "Split", "ByteLevel"): SMOLLM3,
}


class Tensor(NamedTuple):
    name: str
    file: Path
    offset: int
    dtype: str
    shape: list[int]
    quantization: gguf.GGMLQuantizationType

    @property
    def packing(self) -> gguf.GGMLQuantizationType:
        """Return the type in which it is written. Only a matrix whose rows fill whole blocks can be quantised."""
        if len(self.shape) != 2 or self.shape[1] % gguf.GGML_QUANT_SIZES[self.quantization][0]:
            return _F32
        # The embedding is also the output layer, where errors cost most.
        return _Q8 if "embed" in self.name else self.quantization

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.shape, self.packing)


class Description(NamedTuple):
    family: Family
    config: dict[str, Any]
    tokenizer: dict[str, Any]


def describe(folder: Path, name: str) -> Description:
    """Read a model's descriptions, and refuse any model but those whose repacking is known to be right."""
    config, tokenizer = (files.read_object(folder / file) or {} for file in DESCRIPTIONS)
    steps = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    family = _FAMILIES.get((config.get("model_type"), *steps))
    if not family or config.get("rope_scaling"):
        raise UsageError(
            f"{name} has no GGUF file, and only SmolLM2 and SmolLM3 models are converted; "
            "name a GGUF edition of it, whose repository usually ends in -GGUF"
        )
    return Description(family, config, tokenizer)


def convert(folder: Path, target: Path, name: str, *, progress: bool) -> None:
    description = describe(folder, name)
    quantization = gguf.GGMLQuantizationType[description.family.quantization]
    try:
        tensors = [tensor for file in sorted(folder.glob("*.safetensors")) for tensor in _tensors(file, quantization)]
        _write_header(target, name, description, tensors)
        total = sum(prod(tensor.packed_shape) for tensor in tensors)
        bar = tqdm(desc="preparing", total=total, unit="B", unit_scale=True, leave=False, disable=not progress)
        with bar, target.open("ab") as out:
            for tensor in tensors:
                out.write(bytes(-out.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
                for block in _blocks(tensor, description.config):
                    bar.update(out.write(gguf.quantize(block, tensor.packing).tobytes()))
            out.write(bytes(-out.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"the files of {name} are damaged or incomplete ({error}); fetch them again") from error


def _tensors(file: Path, quantization: gguf.GGMLQuantizationType) -> Iterator[Tensor]:
    """Yield the tensors in a safetensors file, which is the length of its JSON index, that index, and the data."""
    with file.open("rb") as source:
        length = int.from_bytes(source.read(8), "little")
        index = codec.loads(source.read(min(length, _MAX_INDEX_BYTES)))
    for name, entry in index.items():
        if name.endswith((".weight", ".bias")):
            offset = 8 + length + entry["data_offsets"][0]
            yield Tensor(name, file, offset, entry["dtype"], entry["shape"], quantization)


def _blocks(tensor: Tensor, config: dict[str, Any]) -> Iterator[Any]:
    """Yield the tensor as 32-bit floats, in runs of whole rows."""
    rows, width = tensor.shape[0], prod(tensor.shape[1:])
    rotary = ".q_proj." in tensor.name or ".k_proj." in tensor.name
    step = _head_size(config) if rotary else max(1, _BLOCK_VALUES // width)
    dtype = np.dtype(_DTYPES[tensor.dtype])
    with tensor.file.open("rb") as source:
        source.seek(tensor.offset)
        for start in range(0, rows, step):
            height = min(step, rows - start)
            raw = np.frombuffer(source.read(height * width * dtype.itemsize), dtype).reshape(height, width)
            # A bfloat16 is the upper half of a float32.
            block = (raw.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "BF16" else raw.astype(np.float32)
            # Within a head, transformers keeps the two halves of each rotary pair apart; llama.cpp, side by side.
            yield block[np.arange(height).reshape(2, -1).T.ravel()] if rotary else block


def _head_size(config: dict[str, Any]) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


def _write_header(target: Path, name: str, description: Description, tensors: list[Tensor]) -> None:
    family, config, tokenizer = description
    writer = gguf.GGUFWriter(target, family.architecture)
    writer.add_name(Path(name).name)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.quantization}"])
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_rope_dimension_count(_head_size(config))
    _add_tokenizer(writer, tokenizer, config["vocab_size"], family)
    writer.add_chat_template(family.template())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for tensor in tensors:
        new_name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
        if new_name is None:
            raise ValueError(f"unknown tensor {tensor.name}")
        shape = tensor.packed_shape
        writer.add_tensor_info(new_name, shape, np.dtype(np.uint8), prod(shape), tensor.packing)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int, family: Family) -> None:
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], token_type)
    ordered = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.tokenizer)
    writer.add_token_list([text for text, _ in ordered])
    writer.add_token_types([token_type for _, token_type in ordered])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_add_bos_token(False)
