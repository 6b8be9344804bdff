"""Replies that depend on the record that was sent."""

import json
import re


def record_of(seen):
    return re.search(r"<data[^>]*>\n(.*?)\n</data", seen.texts[-1], re.S)[1]


def question(seen):
    return next(message["content"] for message in seen.body["messages"] if message["role"] == "user")


def pack_of(seen):
    """The records of a packed request, by number, or None."""
    return json.loads(record_of(seen)) if "each numbered record" in seen.texts[-1] else None


def each(answer=str.upper):
    """A reply that applies `answer` to the record, or to each of a pack."""

    def reply(seen):
        pack = pack_of(seen)
        found = {number: answer(record) for number, record in pack.items()} if pack else answer(record_of(seen))
        return found if isinstance(found, str) else json.dumps(found)

    return reply


def shout(seen):
    return record_of(seen).upper()


def by_record(replies, default=shout):
    def reply(seen):
        found = replies.get(record_of(seen), default)
        return found(seen) if callable(found) else found

    return reply


def numbers(count):
    return "".join(f"n{number}\n" for number in range(count))


def calls(ai):
    return sum(row["calls"] for row in ai("chat", "usage", "--json").json)
