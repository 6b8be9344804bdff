"""What every store promises."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from aitools import Chat, MemoryStore, Store, UsageError, open_store
from aitools.core.messages import Attachment, Message, Payload, Text, ToolCall, ToolResult, Usage, user_message
from aitools.core.records import Archive, ChatRecord, Cut, Spend, ThreadRecord, Turn, new_id
from aitools.store.choose import as_store


def least_store(base):
    """Return a user's whole store, with a base class of `Store` or `object`, that has only the abstract methods."""
    inner = MemoryStore()
    required = [name for name, member in vars(Store).items() if getattr(member, "__isabstractmethod__", False)]
    return type("Least", (base,), {name: staticmethod(getattr(inner, name)) for name in required})()


BASES = {"subclass": Store, "duck-typed": object}


@pytest.fixture(params=["sqlite", "json", "memory", "own", "postgres", "pgbouncer", *BASES])
def store(request, use_store):
    use_store("memory" if request.param in BASES else request.param)
    store = as_store(least_store(BASES[request.param])) if request.param in BASES else open_store()
    assert store.names() == []
    assert store.create(Archive(ChatRecord("c", 1.0, {}, [], {})))
    yield store
    for name in store.names():  # whatever a test did, the totals that are kept agree with a count
        threads = store.threads(name)
        assert store.totals(name)[:2] == (len(threads), sum(thread.turns for thread in threads))
    store.close()


def turn(prompt, **fields):
    return Turn(new_id(), time.time(), prompt, False, (user_message(prompt),), "p:m", "done")._replace(**fields)


def prompts(store, thread="main", chat="c", **options):
    return [each.prompt for each in store.turns(chat, thread, **options)]


def test_a_turn_comes_back_exactly(store):
    odd = "nul \0 separator \u2028 lone \ud800 %s ? '"
    messages = (
        Message("user", (Attachment("image/png", "AAAA", "a.png"), Text(odd))),
        Message("assistant", (ToolCall("1", "f", "{broken"),), Payload("here", {"n": 10**30}), Usage(3, 2, 1, 0.5)),
        Message("tool", (ToolResult("1", "f", "no", True),)),
    )
    begun = store.begin("c", "main", turn(odd, status="running"))
    finished = begun._replace(messages=messages, status="capped", size=7, cut=Cut(2, (3, 4), 1.5, "s"), started=("1",))
    assert store.save("c", finished)
    assert list(store.turns("c", "main")) == [finished]


def test_turns_come_newest_first_and_threads_are_apart(store):
    for number in range(20):
        store.begin("c", "main", turn(str(number), has_data=number in (3, 9)))
    store.begin("c", "other", turn("x"))
    assert prompts(store) == [str(number) for number in reversed(range(20))]
    assert prompts(store, with_data=True) == ["9", "3"]
    assert [(each.name, each.turns) for each in store.threads("c")] == [("main", 20), ("other", 1)]
    assert prompts(store, "none") == prompts(store, chat="none") == []


@pytest.mark.parametrize("name", ["../x", "a/b", ".", "..", "C", "%43", "@index", "a b", "é" * 40, "'; --", "c.json"])
def test_any_name_is_its_own_chat(store, name, ai):
    Chat.open(name, store=store).state["owner"] = name
    assert store.names() == sorted(["c", name])
    assert (store.chat(name).state, store.chat("c").state) == ({"owner": name}, {})
    assert not list(ai.folder.rglob("x.json"))
    folded = [str(path).lower() for path in ai.home.rglob("*")]
    assert len(folded) == len(set(folded))


def test_a_name_is_taken_once(store):
    assert not store.create(Archive(ChatRecord("c", 2.0, {"seed": 1}, [], {})))
    assert store.chat("c").params == {}


def test_a_whole_chat_can_be_created_and_goes_on_from_its_last_turn(store):
    spent = [Spend("2027-01-01", "p:m", 2, Usage(1, 2, 0, None))]
    thread = ThreadRecord("t", {"seed": 1}, 1, 5.0)
    store.create(Archive(ChatRecord("d", 1.0, {}, [{"name": "f"}], {}), [(thread, [turn("a", seq=7)])], spent))
    assert (store.threads("d"), store.spending("d"), store.chat("d").tools) == ([thread], spent, [{"name": "f"}])
    assert store.begin("d", "t", turn("b")).seq == 8


def test_an_archive_holds_the_history_oldest_first_and_nothing_that_was_reset(store):
    store.begin("c", "b", turn("hidden"))
    store.reset("c", None, {})
    for thread, prompt in [("b", 'Ünï "x"'), ("b", "2"), ("a", "3")]:
        store.begin("c", thread, turn(prompt))

    def held(*arguments):
        return [(each.name, [turn.prompt for turn in turns]) for each, turns in store.archive("c", *arguments).threads]

    assert held() == [("b", ['Ünï "x"', "2"]), ("a", ["3"])]
    assert held("a") == [("a", ["3"])]
    assert held("b", 'üNÏ "')[0][1][0] == 'Ünï "x"'
    assert store.archive("none") is None


def test_a_scan_gives_every_thread_and_turn_once_and_in_order(store):
    sizes = {f"t{number:02}": number % 4 * 3 if number % 2 else 1 - number % 3 % 2 for number in range(40)}
    threads = [
        (ThreadRecord(name, {}, size, float(number // 8)), [turn(f"q{seq}", seq=seq) for seq in range(1, size + 1)])
        for number, (name, size) in enumerate(sizes.items())
    ]
    assert store.create_from(ChatRecord("d", 1.0, {}, [], {}), ((each, iter(turns)) for each, turns in threads), ())

    def scanned(*arguments, **options):
        return [(record, list(turns)) for record, turns in store.scan("d", *arguments, **options)]

    assert scanned() == threads
    assert scanned(newest_first=True) == threads[::-1]
    assert scanned("t03", holding="Q") == [(threads[3][0], threads[3][1][::-1])]
    assert list(store.scan_threads("d", newest_first=True)) == [record for record, _ in reversed(threads)]
    assert store.totals("d") == (40, sum(sizes.values()), 4.0)
    assert (store.totals("none"), list(store.scan("none"))) == ((0, 0, None), [])


def test_the_ids_of_kept_data_are_found_in_every_chat(store):
    store.create(Archive(ChatRecord("d", 1.0, {}, [], {})))
    for chat, prompt, kept in [("c", "q", "a"), ("d", "q", "b2"), ("d", '"kept":"no"', "")]:
        store.begin(chat, "main", turn(prompt, kept=kept))
    assert store.kept_ids() == {"a", "b2"}


def test_what_a_store_hands_out_or_is_given_can_be_changed_freely(store):
    given = {"list": [1]}
    store.update("c", lambda record: record._replace(state=given))
    store.update_thread("c", "t", lambda params: given)
    for held in (given, store.chat("c").state, store.thread_params("c", "t"), store.threads("c")[0].params):
        held["list"].append(2)
    assert store.chat("c").state == store.thread_params("c", "t") == {"list": [1]}


def test_a_send_in_flight_cannot_undo_a_reset(store):
    begun = store.begin("c", "main", turn("old", status="running"))
    assert store.reset("c", None, {}) == 1
    assert store.save("c", begun._replace(status="done"))
    store.begin("c", "main", turn("new"))
    assert prompts(store) == ["new"]
    assert store.unreset("c", None) == {}
    assert [(each.prompt, each.status) for each in store.turns("c", "main")] == [("new", "done"), ("old", "done")]


def test_a_send_in_flight_cannot_bring_back_what_was_erased(store):
    begun = store.begin("c", "main", turn("old"))
    store.erase_threads("c", ["main"], keep_empty=True)
    store.begin("c", "main", turn("new"))
    assert not store.save("c", begun)
    store.remove("c")
    assert not store.save("c", begun)
    assert store.names() == []
    with pytest.raises(UsageError, match="no chat named 'c'"):
        store.begin("c", "main", turn("late"))


def test_a_send_in_flight_follows_a_rename(store):
    begun = store.begin("c", "main", turn("q", status="running"))
    store.create(Archive(ChatRecord("taken", 1.0, {}, [], {})))
    assert not store.rename("c", "taken")
    assert store.rename("c", "d")
    assert store.save("c", begun._replace(status="done"))
    assert store.names() == ["d", "taken"]
    assert [each.status for each in store.turns("d", "main")] == ["done"]


def test_resets_are_undone_last_first_or_by_thread(store):
    for thread in "ab":
        store.begin("c", thread, turn(thread))
        store.reset("c", thread, {"of": thread})
    assert store.reset("c", None, {}) == 0
    assert store.unreset("c", "a") == {"of": "a"}
    assert (prompts(store, "a"), prompts(store, "b")) == (["a"], [])
    assert store.unreset("c", None) == {"of": "b"}
    assert store.unreset("c", None) is None


def test_only_old_resets_are_erased(store):
    store.begin("c", "main", turn("hidden"))
    store.reset("c", None, {})
    store.begin("c", "main", turn("shown"))
    store.erase_resets("c", 0)
    store.unreset("c", None)
    assert prompts(store) == ["shown", "hidden"]
    store.reset("c", None, {})
    store.begin("c", "main", turn("last"))
    store.erase_resets("c", math.inf)
    assert store.unreset("c", None) is None
    assert prompts(store) == ["last"]


def test_erasing_takes_only_what_is_named(store):
    store.update_thread("c", "t", lambda params: params | {"seed": 1})
    first, _ = store.begin("c", "t", turn("1")), store.begin("c", "t", turn("2"))
    store.erase_turn("c", first.id)
    assert prompts(store, "t") == ["2"]
    store.erase_threads("c", ["t"], keep_empty=True)
    assert (prompts(store, "t"), store.thread_params("c", "t")) == ([], {"seed": 1})
    store.erase_threads("c", ["t"], keep_empty=False)
    assert store.thread_params("c", "t") is None


def test_a_cost_is_known_only_if_all_its_parts_are(store):
    for model, cost in [("a", 0.25), ("a", 0.5), ("b", 0.25), ("b", None)]:
        store.spend("c", [Spend("day", model, 1, Usage(10, 2, 1, cost))])
    assert store.spending("c") == [Spend("day", "a", 2, Usage(20, 4, 2, 0.75)), Spend("day", "b", 2, Usage(20, 4, 2))]


def test_a_change_that_fails_changes_nothing(store):
    def change(record):
        record.state["half"] = "done"
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.update("c", change)
    assert store.chat("c").state == {}


def test_threads_lose_no_turn_and_no_update(store):
    chat = Chat.open("c", store=store)

    def work(number):
        store.begin("c", "main", turn(str(number)))
        with chat.edit_state() as state:
            count = state.get("n", 0)
            time.sleep(0.002)
            state["n"] = count + 1

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert chat.state == {"n": 16}
    assert [each.seq for each in store.turns("c", "main")] == list(range(16, 0, -1))


def test_the_state_lock_holds_up_nothing_else_and_cannot_be_nested(store):
    chat, other = Chat.open("c", store=store), Chat.open("other", store=store)
    with chat.edit_state() as state, ThreadPoolExecutor(1) as pool:
        state["big"] = 10**30
        pool.submit(other.state.update, n=1).result(30)
        pool.submit(chat.params.update, seed=1).result(30)
        with pytest.raises(UsageError, match="held by the caller"):
            chat.state["n"] = 2
    assert (chat.state, chat.params, other.state) == ({"big": 10**30}, {"seed": 1}, {"n": 1})


def test_chats_on_one_object_share_its_adapter_which_ignores_a_scan_of_another_meaning():
    own = least_store(object)
    own.scan = own.totals = None
    first, second = Chat.open("a", store=own), Chat.open("a", store=own)
    assert first.store is second.store
    assert (list(first.store.scan("a")), first.store.totals("a").threads) == ([], 0)
