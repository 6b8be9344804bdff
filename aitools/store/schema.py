"""The tables of the SQL stores, as the steps that built them. A store's format is the number of steps that it has had.

A store takes the steps that it lacks in one transaction, so a kill leaves it as it was. A released step never changes.
"""

from aitools.core.version import check_format

_OF_CHAT = "chat TEXT NOT NULL REFERENCES ai_chats (name) ON UPDATE CASCADE ON DELETE CASCADE"

_FORMAT_1 = (
    "CREATE TABLE ai_chats (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
    f"""CREATE TABLE ai_threads ({_OF_CHAT}, name TEXT NOT NULL, used DOUBLE PRECISION NOT NULL, params TEXT NOT NULL,
        PRIMARY KEY (chat, name))""",
    # `reset` is 0 for a turn in the history, and otherwise the number of the reset that hid it.
    f"""CREATE TABLE ai_turns (id TEXT PRIMARY KEY, {_OF_CHAT}, thread TEXT NOT NULL, seq BIGINT NOT NULL,
        reset BIGINT NOT NULL, has_data INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX ai_turns_all ON ai_turns (chat, thread, seq)",
    "CREATE INDEX ai_turns_shown ON ai_turns (chat, thread, reset, seq)",
    "CREATE INDEX ai_turns_data ON ai_turns (chat, thread, reset, has_data, seq)",
    f"""CREATE TABLE ai_resets ({_OF_CHAT}, number BIGINT NOT NULL, thread TEXT, created DOUBLE PRECISION NOT NULL,
        kept TEXT NOT NULL, PRIMARY KEY (chat, number))""",
    f"""CREATE TABLE ai_spent ({_OF_CHAT}, day TEXT NOT NULL, model TEXT NOT NULL, calls BIGINT NOT NULL,
        input BIGINT NOT NULL, output BIGINT NOT NULL, cached BIGINT NOT NULL, cost DOUBLE PRECISION,
        PRIMARY KEY (chat, day, model))""",
)
_FORMAT_2 = (
    "CREATE INDEX ai_threads_used ON ai_threads (chat, used, name)",
    # Kept up by every write, because counting a big chat's rows takes longer than all the rest of a listing.
    f"CREATE TABLE ai_totals ({_OF_CHAT} PRIMARY KEY, threads BIGINT NOT NULL, turns BIGINT NOT NULL)",
    """INSERT INTO ai_totals SELECT name, (SELECT count(*) FROM ai_threads WHERE chat = c.name),
        (SELECT count(*) FROM ai_turns WHERE chat = c.name AND reset = 0) FROM ai_chats c""",
    # The ledger refers to no chat, since it outlives them. `ai_spent` keeps what format 1 and imports brought.
    """CREATE TABLE ai_usage (day TEXT NOT NULL, chat TEXT NOT NULL, model TEXT NOT NULL, basis TEXT NOT NULL,
        tier TEXT NOT NULL, calls BIGINT NOT NULL, input BIGINT NOT NULL, output BIGINT NOT NULL,
        cached BIGINT NOT NULL, cost DOUBLE PRECISION, cache_write BIGINT NOT NULL, reasoning BIGINT NOT NULL,
        PRIMARY KEY (day, chat, model, basis, tier))""",
    """CREATE TABLE ai_holds (owner TEXT PRIMARY KEY, chat TEXT NOT NULL, amount DOUBLE PRECISION NOT NULL,
        until DOUBLE PRECISION NOT NULL)""",
)
_STEPS = (_FORMAT_1, _FORMAT_2)

VERSION = len(_STEPS)
CREATE = [statement for step in _STEPS for statement in step]


def upgrade(version: int | None, where: str) -> list[str]:
    """The statements that a store of this format lacks. A newer one is refused."""
    check_format(version, where, VERSION)
    return [statement for step in _STEPS[version:] for statement in step]
