import pytest

from aitools import Chat
from aitools.embedded import resident
from tests.providers import real

pytestmark = pytest.mark.xdist_group("resident")


def test_70_turns_on_llama_cpp_all_succeed_and_are_mostly_read_from_its_cache(bare):
    """On the embedded server, since conda-forge's llama-server has no AVX and would take minutes."""
    real.use_local(bare)
    chat = Chat.open("long")
    chat.params.update({"model": f"local:{real.TINY}", "context_window": 1024, "max_tokens": 100})
    # The grammar only keeps the answers short, so that the window holds about 30 turns.
    chat.params.update({"system": "Take notes.", "api.grammar": 'root ::= "Noted."'})
    try:
        used = [chat.send(f"Note {number}: all is well.").usage for number in range(70)]
    finally:
        resident.stop()
    share = sum(usage.cached for usage in used) / sum(usage.input for usage in used)
    print(f"{share:.1%} of the prompt tokens were cached")
    assert share >= 0.8
