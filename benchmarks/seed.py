"""Fills the store with a chat named `big`: seed.py THREADS TURNS_IN_EACH."""

import sys
import time

from aitools.core.messages import Message, Text, estimate_messages, user_message
from aitools.core.records import MAIN_THREAD, ChatRecord, ThreadRecord, Turn, new_id
from aitools.store.choose import open_store

_REPLY = Message(
    "assistant", (Text("The disk filled up overnight, and the service could not write its journal. " * 8),)
)


def _turn(seq: int) -> Turn:
    prompt = f"Question {seq}: what do you make of the alert that came in from the storage host this morning?"
    messages = user_message(prompt), _REPLY
    size = estimate_messages(messages)
    return Turn(new_id(), time.time(), prompt, False, messages, "bench:instant", "done", size, seq=seq)


def _seed(threads: int, turns: int) -> None:
    names = [MAIN_THREAD, *(f"thread-{number}" for number in range(1, threads))]
    filled = ((ThreadRecord(name, {}, turns, time.time()), map(_turn, range(1, turns + 1))) for name in names)
    store = open_store()
    store.create_from(ChatRecord("big", time.time(), {}, [], {}), filled, ())
    store.close()


if __name__ == "__main__":
    _seed(*map(int, sys.argv[1:]))
