"""The embedded model is told these things, beside what its chat templates say.

It queries kept data by writing SQL in a code block, which goes on record as a call of the tool. Inside a JSON string, a
small model writes far worse SQL, and leaves out the quotes that it would have to escape. So a guide takes the place of
the look-up tools, and past calls and their results are rewritten as plain messages.
"""

from aitools.core import codec
from aitools.core.messages import CUT_RESULT, FINAL_TOOL, Message, Querying, Request, Text, ToolResult, user_message

SQL_FENCE = "```sql\n"

# Asked about a part of a --split without this, the model copies rows until its window is full.
ONE_SENTENCE = "\n\nAnswer in one short sentence, with no list."

# Shown passages, the model sums them up as if they were the whole text. So it is first asked what the question needs.
# It goes by examples that are turns of the chat, and takes nearly all for a topic if they are lines of one message.
_SCOPE_SYSTEM = (
    'The user has a request about a very long text. Say "topic" if it names something that can be looked up in an '
    'index, or "whole" if it is about all of the text.'
)
_SCOPE_EXAMPLES = {
    "Who signed the lease?": "topic",
    "Summarize it.": "whole",
    "How does the cache decide what to drop?": "topic",
    "translate this into Dutch": "whole",
    "what does the -v flag do": "topic",
    "What are the main points?": "whole",
    "Explain how logins are checked.": "topic",
    "fix the spelling": "whole",
    "Sum up what it says about refunds.": "topic",
    "What is this about?": "whole",
    "Wann endet der Vertrag?": "topic",
    "List every person who is mentioned.": "whole",
    "Is smoking allowed?": "topic",
    "Haz un resumen.": "whole",
    "What is the limit on uploads?": "topic",
    "what stands out, and what should I learn from it?": "whole",
}
TOPIC_OR_WHOLE = Request(
    [
        message
        for asked, scope in _SCOPE_EXAMPLES.items()
        for message in (user_message(asked), Message("assistant", (Text(scope),)))
    ],
    _SCOPE_SYSTEM,
)

_DEFAULT_SYSTEM = "You are a helpful assistant in a Unix terminal. Unless asked for more, answer in a few sentences."

_PASSAGE_GUIDE = """\
The user's data holds passages of a long text. Answer from them alone, in one to three sentences. \
If no passage has the answer, say so."""

_ROWS_GUIDE = """\
Reply with one DuckDB query in a ```sql block. The user gets all of its rows. Examples, for other tables:

CREATE TABLE pets (species VARCHAR, town VARCHAR, born DATE, fee DECIMAL, note VARCHAR);
CREATE TABLE towns (town VARCHAR, county VARCHAR);
CREATE TABLE diary (line BIGINT, text VARCHAR);

the ones that mention fleas
```sql
SELECT * FROM pets WHERE note ILIKE '%flea%'
```

fees for dogs in each town
```sql
SELECT town, SUM(fee) AS total FROM pets WHERE species = 'dog' GROUP BY town ORDER BY total DESC
```

count by month of birth
```sql
SELECT strftime(born, '%Y-%m') AS month, COUNT(*) AS count FROM pets GROUP BY month ORDER BY month
```

the 3 counties with the most pets born in 2019
```sql
SELECT county, COUNT(*) AS count FROM pets JOIN towns ON pets.town = towns.town WHERE YEAR(born) = 2019 \
GROUP BY county ORDER BY count DESC LIMIT 3
```

lines about the vet
```sql
SELECT text FROM diary WHERE text ILIKE '%vet%' ORDER BY line
```"""

# With the guide below, the model queries a table that it has read for everything, and is then wrong more often.
_WHOLE_TABLE_GUIDE = """\
Answer in words, from the user's rows. But never add up or count rows yourself: for that, reply with one DuckDB query \
in a ```sql block. The rows are in this table:

{}

Examples, for other rows:

Which pet comes after Rex?
Bella comes after Rex.

What do all the dogs cost?
```sql
SELECT SUM(fee) FROM data WHERE species = 'dog'
```

Is Tom older than Bella?
Yes, Tom is 7 and Bella is 4.

How many were born in March?
```sql
SELECT COUNT(*) FROM data WHERE MONTH(born) = 3
```"""

_TABLE_GUIDE = """\
To see the user's data, reply with one DuckDB query in a ```sql block. Examples, for another table:

CREATE TABLE pets (species VARCHAR, town VARCHAR, born DATE, fee DECIMAL, note VARCHAR);

What percentage are cats?
```sql
SELECT 100.0 * SUM(CASE WHEN species = 'cat' THEN 1 ELSE 0 END) / COUNT(*) FROM pets
```

Which town paid the most for dogs?
```sql
SELECT town, SUM(fee) AS total FROM pets WHERE species = 'dog' GROUP BY town ORDER BY total DESC LIMIT 3
```

How many were born in March 2019?
```sql
SELECT COUNT(*) FROM pets WHERE YEAR(born) = 2019 AND MONTH(born) = 3
```

What did we earn from those born after 2020?
```sql
SELECT SUM(fee) FROM pets WHERE YEAR(born) > 2020
```

Show the ones that mention fleas.
```sql
SELECT * FROM pets WHERE note ILIKE '%flea%' LIMIT 10
```"""

_LOG_GUIDE = """\
The digest of a log was computed from all of its lines, and a change or failure that it lists is a fault. \
For a count or for raw lines, reply with one DuckDB query in a ```sql block. \
Answer other questions in words, from the digest: what, when and how much. If it lists none, say so. Examples:

Is anything wrong?
The main change or failure in the digest is that ...

How many lines mention backups?
```sql
SELECT COUNT(*) FROM data WHERE text ILIKE '%backup%'
```

What happened, and why?
The main change or failure in the digest is that ...

Show the lines before 8:30.
```sql
SELECT text FROM data WHERE time < '2019-03-05 08:30:00' ORDER BY line DESC LIMIT 5
```"""

_AFTER_VALUES = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "Answer my question from this result, in a sentence, unless I asked for another form."
)
# With the words above, the model describes a row without saying which. With these, it queries a number again for ever.
_AFTER_ROWS = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "I cannot see this result. Answer my last question from it, and quote any names and lines in it in full."
)
# Shown hundreds of numbers, the model takes a minute to read them, and then makes up their sum.
_AFTER_MANY_VALUES = (
    "The query gave too many rows to show. They begin:\n{}\n\n"
    "If I asked how much or how many, reply with a new query that adds them up with SUM. "
    "Otherwise give these, and say that there are more."
)
_AFTER_ERROR = "The query failed:\n{}\n\nReply with a corrected query."

_MAX_FORCED_REPAIRS = 2  # After these, the model may say that it cannot write the query.
_MAX_OPTIONAL_REPAIRS = 1  # A second one seldom differs from the first, and reading may still give the answer.
_MIN_WORDS_IN_ROW = 5  # A line with fewer is a figure with its label.
_SHOWN_LINES = 6  # Of a long list of values, the model sees the header and the first five.


def called_by_block(querying: Querying) -> str:
    """Return the tool that a block of SQL calls. The model cannot explore and then print, so it prints at once."""
    return FINAL_TOOL if FINAL_TOOL in querying.lookups else querying.tool


def is_query_due(request: Request) -> bool:
    """Tell whether the reply must be a query: the first of a turn that needs one, or the repair of one that failed."""
    if not request.querying:
        return False
    turn = request.messages[request.turn_start :]
    results = [result for message in turn for result in message.results]
    if not results:
        return request.querying.is_due or FINAL_TOOL in request.querying.lookups
    failed = [result for result in results if result.is_error and result.name in request.querying.lookups]
    has_just_failed = any(result in failed for result in turn[-1].results)
    return has_just_failed and len(failed) <= _MAX_FORCED_REPAIRS


def without_hopeless_lookups(request: Request) -> Request:
    """Take the look-ups from a model that has read the data, where it does better without them.

    That is so if its answer must fit a schema, or if a query and its repair have failed. It then starts afresh.
    Of a document, it has the passages that its own search would hardly better.
    """
    querying = request.querying
    if querying and querying.has_passages and querying.is_log and FINAL_TOOL not in querying.lookups:
        tools = [tool for tool in request.tools if tool.name not in querying.lookups]
        system = f"{request.system or _DEFAULT_SYSTEM}\n\n{_PASSAGE_GUIDE}"
        return request._replace(system=system, tools=tools, querying=None)
    if not (querying and querying.is_optional):
        return request
    turn = request.messages[request.turn_start :]
    failures = sum(result.is_error and result.name == querying.tool for message in turn for result in message.results)
    if failures <= _MAX_OPTIONAL_REPAIRS and request.schema is None:
        return request
    others = [message for message in request.messages if not _is_only_about(message, querying.tool)]
    return request.without_optional_tools()._replace(messages=others)


def _is_only_about(message: Message, tool: str) -> bool:
    """Tell whether a message holds only calls of `tool`, or only their results."""
    return {part.name for part in message.calls or message.results} == {tool}


def can_answer_from(result: ToolResult) -> bool:
    """Tell whether the model is asked to answer from this result, and not to write another query."""
    return not (result.is_error or _has_many_values(result))


def queries_as_text(request: Request, querying: Querying) -> Request:
    """Return the request with a guide in place of the look-up tools, and with past queries as the model wrote them."""
    return request._replace(
        system=f"{request.system or _DEFAULT_SYSTEM}\n\n{_guide(querying)}",
        tools=[tool for tool in request.tools if tool.name not in querying.lookups],
        messages=[_as_text(message, querying.tool) for message in request.messages],
    )


def _guide(querying: Querying) -> str:
    """Return the guide. Without the definition of a table that it has read, the model makes up tables and columns."""
    if querying.is_optional:
        return _WHOLE_TABLE_GUIDE.format(querying.define())
    guide = _LOG_GUIDE if querying.is_log else _TABLE_GUIDE
    if FINAL_TOOL in querying.lookups:
        guide = _ROWS_GUIDE
    elif querying.has_passages:
        guide = f"{_PASSAGE_GUIDE}\n\nThe user also has tables. {guide}"
    return f"{guide}\n\nThe user's data also has:\n\n{definitions}" if (definitions := querying.define()) else guide


def _as_text(message: Message, tool: str) -> Message:
    """Rewrite a message as plain text, if it holds only queries or only their results."""
    if not (_is_only_about(message, tool) or _is_only_about(message, FINAL_TOOL)):
        return message
    if message.results:
        return user_message("\n\n".join(map(_result_prompt, message.results)))
    blocks = (f"{SQL_FENCE}{_sql(call.arguments)}\n```" for call in message.calls)
    return Message("assistant", (Text("\n\n".join([message.text.rstrip(), *blocks]).lstrip()),))


def _result_prompt(result: ToolResult) -> str:
    if result.is_error:
        return _AFTER_ERROR.format(result.text)
    if result.name == FINAL_TOOL:
        return result.text
    if _has_many_values(result):
        _, *lines = result.text.splitlines()
        return _AFTER_MANY_VALUES.format("\n".join(lines[:_SHOWN_LINES]))
    return (_AFTER_ROWS if _has_rows(result) else _AFTER_VALUES).format(result.text)


def _has_rows(result: ToolResult) -> bool:
    """Tell whether a result holds whole rows, and not only figures. A line in brackets is a remark on it."""
    return any(len(line.split()) >= _MIN_WORDS_IN_ROW for line in result.text.splitlines()[1:] if line[:1] != "[")


def _has_many_values(result: ToolResult) -> bool:
    return result.text.startswith(CUT_RESULT) and not _has_rows(result)


def _sql(arguments: str) -> str:
    value = codec.loads_or_text(arguments)
    return str(value.get("sql", arguments)) if isinstance(value, dict) else arguments
