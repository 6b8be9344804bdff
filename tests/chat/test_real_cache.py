import pytest

from aitools import Chat
from tests.providers import real

pytestmark = pytest.mark.xdist_group("real")


def test_200_turns_on_llama_server_all_succeed_and_are_mostly_read_from_its_cache(bare, tmp_path):
    with real.llama_server(tmp_path, real.TINY) as url:
        bare("provider", "add", "llama", "--url", f"{url}/v1")
        chat = Chat.open("long")
        # The grammar only keeps the answers short, so that the window holds about 30 turns.
        chat.params.update({"model": "llama:any", "system": "Take notes.", "api.grammar": 'root ::= "Noted."'})
        used = [chat.send(f"Note {number}: all is well.").usage for number in range(200)]
    share = sum(usage.cached for usage in used) / sum(usage.input for usage in used)
    print(f"{share:.1%} of the prompt tokens were cached")
    assert share >= 0.8
