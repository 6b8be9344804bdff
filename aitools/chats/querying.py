"""A question whose answer is rows is a send that ends in a query, which is then run apart from the model."""

from aitools.ask.checks import AnswerCheck, Restore, Unmet
from aitools.ask.rows import Prepared
from aitools.ask.send_options import SendOptions, ToolOptions
from aitools.core.errors import IncompleteError, UsageError
from aitools.core.events import Result
from aitools.kept import wording


def as_send(options: SendOptions) -> SendOptions:
    """Return the send that asks the model for a query. The user's own tools are not offered."""
    assert options.rows
    if not options.prompt.strip():
        raise UsageError("there is nothing to ask; give a question, or a query with --sql")
    remark = wording.rows_wanted(options.rows.output)
    check = AnswerCheck(remark, wording.CALL_IT, _read_words)
    return options._replace(remark=remark, check=check, tools=ToolOptions(stored=False), for_person=True)


def prepared_by(result: Result) -> Prepared:
    """Return the query that ended a send, or raise the model's reason for giving none."""
    if isinstance(result.value, Prepared):
        return result.value
    raise IncompleteError(f"the model gave no query: {result.text.strip()}")


def _read_words(text: str, restore: Restore) -> tuple[str, None]:
    """Take any words as the reason why there is no query, unless they hold one that was meant to be called."""
    if "```sql" in text.lower():
        raise Unmet("the model wrote a query, but did not call print_rows")
    return restore(text), None
