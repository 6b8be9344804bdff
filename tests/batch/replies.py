"""Replies that depend on the record that was sent."""

import re


def record_of(seen):
    return re.search(r"<data[^>]*>\n(.*?)\n</data", seen.texts[-1], re.S)[1]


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
