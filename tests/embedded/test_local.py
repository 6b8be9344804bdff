"""Preparing the embedded model, against a scripted hub."""

import json
import os
import struct
import sys
from pathlib import Path

import pytest

from aitools.config import providers
from aitools.core.errors import UsageError
from aitools.embedded import gguf_files, install
from tests.providers import real
from tests.server import Handler, Raw

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
COMMIT = "a" * 40


def test_a_file_that_is_no_model_is_status_2(bare):
    with real.gguf(real.TINY).open("rb") as model:
        start = model.read(3_000_000)
    for content, cause in ((b"<html>", "not a language model"), (start, "corrupted or incomplete")):
        bare.write("bad.gguf", content)
        ran = bare("send", "--temp", "-m", "local:bad.gguf", "hi", status=2)
        assert cause in ran.err and ran.err.count("\n") <= 2


def small_gguf():
    name = b"llama.context_length"
    return struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, len(name)) + name + struct.pack("<II", 4, 2048)


def publish(server, repo, contents):
    listed = [{"rfilename": name} for name in contents]
    server.pages[f"/api/models/{repo}"] = {"id": repo, "sha": COMMIT, "siblings": listed}
    server.pages |= {f"/{repo}/resolve/{COMMIT}/{name}": Raw(content) for name, content in contents.items() if content}


@pytest.fixture
def hub(bare, server, monkeypatch):
    """The repository `o/r`, with two GGUF files. Gives the script that prepares it."""
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("gguf")
    publish(server, "o/r", {"m-Q8_0.gguf": None, "m-Q4_K_M.gguf": small_gguf()})

    def head(self):
        size = len(getattr(server.pages[self.path], "body", small_gguf()))
        self.send_response(200)
        for name, value in {"X-Repo-Commit": COMMIT, "ETag": '"e"', "Content-Length": size}.items():
            self.send_header(name, value)
        self.end_headers()

    monkeypatch.setattr(Handler, "do_HEAD", head, raising=False)
    bare.env["HF_ENDPOINT"] = server.root
    code = "from aitools.embedded import install; print(install.prepare('o/r', lambda notice: None))"
    return f'python -c "{code}"'


def downloads(server):
    return [seen for seen in server.gets if "/resolve/" in seen.path]


def test_two_first_runs_download_once(bare, server, hub):
    first, second = bare.sh(f"{hub} & {hub} && wait $!").out.split()
    assert first == second and first.endswith("m-Q4_K_M.gguf")
    assert len(downloads(server)) == 1
    assert gguf_files.read_header(install.find("o/r")).window == 2048
    assert "local:o/r" in bare("provider", "models", "local").out


def test_a_killed_download_leaves_no_model_and_is_made_good(bare, server, hub):
    path = next(path for path in server.pages if "/resolve/" in path)
    whole = server.pages[path]
    server.pages[path] = lambda seen: bare.write("started", "") and Raw((whole.body[:9], 5))
    bare.sh(f"{hub} & until [ -e started ]; do sleep 0.02; done; kill -9 $!; wait $!", status=137)
    assert install.find("o/r") is None and list(bare.home.rglob("*.work"))
    server.pages[path] = whole
    bare.sh(hub)
    assert install.find("o/r").read_bytes() == whole.body
    assert not list(bare.home.rglob("*.work"))


def test_an_unknown_repository_is_refused(bare, hub):
    pytest.importorskip("xllamacpp")
    assert "check the name" in bare("send", "-m", "local:o/absent", "hi", status=3).err


def test_choosing_among_files():
    shards = ["big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"]
    sizes = dict.fromkeys(["README.md", "mmproj-Q4_K_M.gguf", "m-Q6_K_L.gguf", "m-Q8_0.gguf", *shards], 0)
    assert gguf_files.choose(sizes, "", "r") == ["m-Q8_0.gguf"]
    assert gguf_files.choose(sizes, "q6_k", "r") == shards
    assert gguf_files.choose(sizes, "m-Q6_K_L.gguf", "r") == ["m-Q6_K_L.gguf"]
    assert gguf_files.choose({"model.safetensors": 9}, "", "r") == []
    with pytest.raises(UsageError, match="m-Q8_0"):
        gguf_files.choose(sizes, "Q2_K", "r")


@pytest.mark.parametrize(
    "sizes",  # the first is the right one
    [
        {"gpt-oss-20b-MXFP4": 12, "eagle3-gpt-oss-20b-Q8_0": 1, "eagle3-gpt-oss-20b-BF16": 2},
        {"model-Q6_K": 9, "mtp-m-Q8_0": 1, "dflash-m-Q4_0": 1, "dspark-m-Q4_K_M": 1, "MTP/m-Q4_K_M": 1},
        {"m-MTP-Q4_K_M": 5, "m-MTP-Q8_0": 8},
        {"model-IQ4_XS": 5, "imatrix": 1, "m.imatrix": 1},
        {"m-Q4_K_M-imatrix": 5, "m-Q8_0": 8},
        {"model-Q4_K_S": 5, "model-Q6_K": 7, "m-BF16": 16, "m-IQ1_S": 2},
        {"model-Q6_K": 0, "m-BF16": 0},
        {"m-Q3_K_L": 4, "m-Q2_K": 3},
        {"m-Q5_K_S": 6, "m-F16-00001-of-00002": 1, "m-F16-00002-of-00002": 15},
        {"the-model": 9, "vocab": 1},
    ],
)
def test_a_whole_model_of_a_good_size_is_chosen(sizes):
    named = {f"{name}.gguf": size for name, size in sizes.items()}
    assert gguf_files.choose(named, "", "r") == [next(iter(named))]


def test_the_default_is_fetched_ready_made(bare, server, hub):
    server.pages |= {path.replace("o/r", "ggml-org/SmolLM3-3B-GGUF"): page for path, page in server.pages.items()}
    assert bare.sh(hub.replace("o/r", DEFAULT)).out.endswith("SmolLM3-3B/m-Q4_K_M.gguf\n")
    assert not [seen for seen in server.gets if "HuggingFaceTB" in seen.path]


def test_the_default_is_converted_where_the_ready_made_one_is_refused(bare, server, hub):
    import gguf
    import numpy

    weights = numpy.linspace(-1, 1, 32 * 32, dtype="<f4").reshape(32, 32)
    entry = {"dtype": "F32", "shape": [32, 32], "data_offsets": [0, weights.nbytes]}
    index = json.dumps({"model.embed_tokens.weight": entry, "model.layers.0.mlp.up_proj.weight": entry}).encode()
    config = {"model_type": "smollm3", "max_position_embeddings": 65536, "rope_theta": 5e6, "rms_norm_eps": 1e-6}
    config |= dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size"], 32)
    tokenizer = {
        "pre_tokenizer": {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]},
        "model": {"vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]},
        "added_tokens": [],
    }
    contents = {
        "config.json": json.dumps(config | {"bos_token_id": 0, "eos_token_id": 1}).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(index).to_bytes(8, "little") + index + weights.tobytes(),
    }
    publish(server, DEFAULT, contents)
    path = Path(bare.sh(hub.replace("o/r", DEFAULT)).out.strip())
    assert gguf_files.family_of(gguf_files.read_header(path)) == gguf_files.SMOLLM3
    tensors = gguf.GGUFReader(path).tensors
    assert [tensor.tensor_type.name for tensor in tensors] == ["Q8_0", "Q4_0"]
    for tensor in tensors:
        assert numpy.allclose(gguf.dequantize(tensor.data, tensor.tensor_type), weights, atol=0.07)


def test_a_path_is_stored_absolute_and_a_folder_finds_its_file(bare, monkeypatch):
    path = bare.write("models/m.gguf", small_gguf())
    monkeypatch.chdir(bare.folder)
    assert providers.canonical_model("local:models/m.gguf") == f"local:{path}"
    assert providers.canonical_model("local:o/r/m.gguf") == "local:o/r/m.gguf"
    assert install.find(str(path.parent)) == path


def test_another_architecture_is_pointed_to_gguf(bare):
    pytest.importorskip("xllamacpp")
    bare.write("other/config.json", '{"model_type": "bert"}')
    assert "GGUF edition" in bare("send", "-m", "local:./other", "hi", status=2).err


FAILING_LIBRARIES = {
    "raise ImportError('libomp.dylib is missing')": "libomp.dylib is missing",
    "raise RuntimeError('no Metal device')": "no Metal device",
    "import os; os.write(2, b'ggml: no kernel\\n'); os.abort()": "ggml: no kernel; Fatal Python error: Aborted",
    "import os, signal; os.kill(os.getpid(), signal.SIGILL)": "Illegal instruction",
    "import os, signal; os.kill(os.getpid(), signal.SIGKILL)": "its process was killed",
}


def load_with(shell, library):
    """Send to the embedded model, with this source in the place of llama.cpp's package."""
    shell.write("site/xllamacpp.py", library)
    shell.write("m.gguf", small_gguf())
    return shell("send", "--temp", "-m", "local:m.gguf", "hi", env={"PYTHONPATH": "site"}, status=2)


@pytest.mark.parametrize("library", FAILING_LIBRARIES)
def test_a_process_that_does_not_start_gives_the_real_cause(bare, library):
    ran = load_with(bare, library)
    assert FAILING_LIBRARIES[library] in ran.err.partition("\n")[0]
    assert (ran.out, ran.err.count("\n"), "damaged" in ran.err) == ("", 2, False)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's flags in /proc")
def test_the_library_is_loaded_after_an_exec_with_a_home_and_no_key(bare):
    bare.env["HOMEBREW_GITHUB_API_TOKEN"] = "key"
    library = """
import os
flags, forked_without_exec = int(open("/proc/self/stat").read().rpartition(")")[2].split()[6]), 0x40
raise RuntimeError([flags & forked_without_exec, os.environ["HOME"], "key" in os.environ.values()])"""
    assert str([0, bare.env["HOME"], False]) in load_with(bare, library).err


def test_the_folders_of_earlier_boots_are_removed_and_one_in_use_is_kept(bare):
    old, used = (bare.write(bare.home / "state" / name / "alive.lock", "") for name in ("model-1", "model-2"))
    bare.write(used.with_name("loaded.json"), "{}")
    for path in (old, old.parent, used, used.parent):
        os.utime(path, (0, 0))
    load_with(bare, "raise ImportError")
    assert (old.parent.exists(), used.exists()) == (False, True)
