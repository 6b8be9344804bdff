"""Tools that a spec file defines, all run by one program."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

from aitools.core import codec, schemas
from aitools.core.errors import UsageError
from aitools.process.scope import Scope
from aitools.tools import output, specs
from aitools.tools.entry import Entry
from aitools.tools.kinds.base import (
    AddOptions,
    GoneError,
    Kind,
    Signature,
    absolute,
    entries,
)
from aitools.tools.kinds.program import locate


class HandlerKind(Kind):
    label = "--spec"
    options = ("spec", "handler")
    needs = ("command", "path", "function")

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        return bool(given.spec or given.handler)

    def identify(self, given: AddOptions) -> dict[str, Any]:
        if given.words or not (given.spec and given.handler):
            raise UsageError("give both --spec FILE.json and --handler COMMAND, with the whole command in quotes")
        return {"kind": "handler", "path": absolute(given.spec), "command": locate([given.handler])}

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        found = specs.read(source.path).values()
        if not os.path.isfile(source.path):
            raise UsageError(f"{given.spec} is read again at each send, so it must be a file that stays")
        for name, _, schema in found:
            if problem := schemas.fault(schema) if schema["type"] == "object" else 'their "type" must be "object"':
                raise UsageError(f"the parameters of {name!r} in {source.path} are not valid: {problem}")
        return entries(found, source)

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        launch = self.launch(entry, [*entry.command, entry.function], {"AITOOLS_TOOL_SPEC": entry.path})
        ran = self.run(launch, codec.dumpb(arguments) + b"\n", scope)
        return output.structured(ran.checked_text() or ran.report(), self.context.params)

    @staticmethod
    def runs(entry: Entry) -> str:
        return f"{shlex.join(entry.command)} {entry.function}"

    @staticmethod
    def peek(entry: Entry) -> Signature:
        Kind.peek(entry)
        if not (spec := specs.read(entry.path).get(entry.function)):
            raise GoneError(f"{entry.path} no longer defines the tool {entry.function}")
        return Signature(spec.description, spec.parameters)
