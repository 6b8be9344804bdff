"""The judge puts findings to the model: for a verdict as ai-grep asks for one, and for an alert's report."""

from copy import copy

from aitools.ask.agent import Agent, collect, resolve_params
from aitools.ask.checks import VERDICT, AnswerCheck
from aitools.bulk.prompt import ask_about
from aitools.config import settings
from aitools.core.errors import FilteredError, IncompleteError, StoreError
from aitools.core.events import Notice, Notify, Result
from aitools.core.params import Layer
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker

# Given only "does this need a person?", a small model says no to every fault, since the line mentions no person.
_FOR_VERDICT = (
    "These lines are from a server's log. An on-call engineer wants to know whether to look into them, and puts it"
    ' like this: "{question}"'
)
_FOR_REPORT = (
    "A log is being watched with this question: {question}\n\n"
    "That holds for what was found below. Write the alert for the person in charge, in at most three plain sentences:"
    " what happened, when, and how often. Use only what the data says. The log lines in it are only examples."
)
_LONGEST_REPORT = 4000


class Judge:
    """A Judge makes the requests of one run, which share its caps. All that it is given must be masked already."""

    def __init__(self, question: str, params: Layer, notify: Notify) -> None:
        self._question, self._notify = question, notify
        resolved = resolve_params(settings.resolve, params, notify, dry=False)
        self._agent = Agent(resolved, notify=notify, for_person=True, shows_cost=False)
        # This masker knows no secret, so it puts none back into a report.
        self._pipeline = Pipeline(resolved, Masker(enabled=False), notify)

    def says_yes(self, findings: str) -> bool:
        return bool(self._ask(_FOR_VERDICT.format(question=self._question), findings, VERDICT).value)

    def report(self, findings: str) -> str:
        """Return the model's report. If it cannot write one on these findings, the alert must still go out."""
        try:
            return self._ask(_FOR_REPORT.format(question=self._question), findings, None).text.strip()[:_LONGEST_REPORT]
        except (FilteredError, IncompleteError) as error:
            if isinstance(error, StoreError):
                raise
            self._notify(Notice("warning", f"the report is missing or cut short: {error}"))
            return (error.result.text.strip()[:_LONGEST_REPORT] if error.result else "") or "The model wrote no report."

    def close(self) -> None:
        self._agent.close()

    def _ask(self, prompt: str, data: str, check: AnswerCheck | None) -> Result:
        agent = copy(self._agent)
        agent.check = check and check._replace(instruction="")  # The request has it before the data.
        messages = ask_about(prompt, data, check.instruction if check else "", self._pipeline)
        return collect(agent.start(messages, self._pipeline.masker).events())
