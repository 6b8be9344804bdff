"""Real models and real servers, for the tests that can have them. Each fixture skips, saying why, where it cannot.

Models are kept between runs in AITOOLS_TEST_MODELS, by default ~/.cache/aitools-tests.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest

from tests.conftest import MACHINE_ENVIRONMENT

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # the smallest that calls tools reliably
MODELS = Path(MACHINE_ENVIRONMENT.get("AITOOLS_TEST_MODELS") or Path.home() / ".cache" / "aitools-tests")
_PASSED_ON = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTPS_PROXY", "https_proxy")
_OLLAMA_TEMPLATE = """<|im_start|>system
{{ .System }}{{ if .Tools }}Answer by calling functions when one of them fits the question.

These functions are available:
<tools>{{ json .Tools }}</tools>

To call functions, reply in exactly this format and with no other text:
<tool_call>[{"name": "NAME", "arguments": {"KEY": "VALUE"}}]</tool_call>{{ end }}<|im_end|>
{{ range .Messages }}{{ if eq .Role "tool" }}<|im_start|>user
The function returned:
{{ .Content }}
Use this to answer my question in a plain sentence, without calling a function.<|im_end|>
{{ else if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>[{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}{{ end }}]</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


@cache
def gguf(model):
    """The model's file, downloaded and converted by the product itself."""
    if not find_spec("xllamacpp"):
        pytest.skip("the extra 'local' is not installed")
    env = {name: value for name, value in MACHINE_ENVIRONMENT.items() if name.startswith(_PASSED_ON)}
    env |= {"HOME": str(MODELS), "AITOOLS_HOME": str(MODELS)}
    code = f"from aitools.embedded import install; print(install.prepare({model!r}, lambda notice: None))"
    return Path(subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip())


def use_local(shell, model=TINY):
    """Make `local:MODEL` the model of this shell, with no second download, and no process left behind."""
    (shell.home / "cache").mkdir(exist_ok=True)
    (shell.home / "cache" / "models").symlink_to(gguf(model).parent.parent)
    shell.env |= {"AITOOLS_MODEL": f"local:{model}", "AITOOLS_KEEP_ALIVE": "0"}


def program(name):
    return shutil.which(name, path=MACHINE_ENVIRONMENT.get("PATH")) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, env, health):
    env = {"PATH": os.defpath, "OMP_WAIT_POLICY": "passive", **env}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while not _is_up(health):
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def _is_up(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def llama_server(folder, model=SMALL, *options):
    """Gives the root URL of a llama-server with a window of 1,024 tokens."""
    command, port = program("llama-server"), free_port()
    line = [command, "-m", gguf(model), "--host", "127.0.0.1", "--port", str(port), "-c", "1024", "-np", "1", *options]
    # Beside other tests, threads spend their time waiting for each other.
    with running([*line, "--no-warmup", "-t", "1"], {"HOME": str(folder)}, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def ollama_server(folder, model=SMALL):
    """Gives the URL of an Ollama that has the model as `smol`, with a window of 1,024 tokens."""
    command, url = program("ollama"), f"http://127.0.0.1:{free_port()}"
    env = {"HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_CONTEXT_LENGTH": "1024", "OLLAMA_NO_CLOUD": "1"}
    recipe = folder / "Modelfile"
    parameters = "PARAMETER stop <|im_end|>\nPARAMETER num_thread 1\n"
    recipe.write_text(f'FROM {gguf(model)}\nTEMPLATE """{_OLLAMA_TEMPLATE}"""\n{parameters}')
    try:
        with running([command, "serve"], env, f"{url}/api/version"):
            subprocess.run([command, "create", "smol", "-f", recipe], env=env, check=True, capture_output=True)
            yield url
    finally:
        shutil.rmtree(folder / ".ollama", ignore_errors=True)  # its copy of the model
