"""A prompt file's YAML, as text with line numbers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from aitools.core import codec


class Setting(NamedTuple):
    value: Any  # text, or a list or mapping of such
    line: int


def parse(text: str, first_line: int, error_at: Callable[[int, str], Exception]) -> dict[str, Setting]:
    """Every scalar stays text, since YAML would read `no` as false and `1.10` as 1.1."""
    import yaml

    seen: set[int] = set()

    def setting(node: yaml.Node, line: int) -> Setting:
        if id(node) in seen:
            raise error_at(line, "an alias (*name) cannot be used here")
        seen.add(id(node))
        if isinstance(node, yaml.ScalarNode):
            # An escape in quotes can spell half of a surrogate pair, which neither a path nor a request can hold.
            return Setting(codec.scrub(node.value) if node.style else Unquoted(node.value) or None, line)
        if isinstance(node, yaml.SequenceNode):
            return Setting([setting(item, line) for item in node.value], line)
        members: dict[str, Setting] = {}
        for key, item in node.value:
            at = first_line + key.start_mark.line
            if not isinstance(key.value, str) or key.value in members:
                raise error_at(at, "this key is given twice, or is no plain name")
            if key.value.startswith("var.") and not item.value:
                raise error_at(at, "a value that starts with a variable needs quotes around it")
            members[key.value] = setting(item, at)
        return Setting(members, line)

    try:
        root = yaml.compose(text, yaml.BaseLoader)
        found = setting(root, first_line).value if root else {}
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + min(mark.line if mark else 0, text.count("\n") - 1)
        advice = "a value that holds ': ', or starts with { or @, needs quotes"
        raise error_at(line, f"this is not valid YAML ({error.problem}); {advice}") from None
    except (yaml.YAMLError, RecursionError):
        raise error_at(first_line, "the front matter holds a control character, or is nested too deeply") from None
    except (ValueError, OverflowError):  # PyYAML passes on the error of chr()
        raise error_at(first_line, "the front matter holds a \\U escape that is no character") from None
    if not isinstance(found, dict):
        raise error_at(first_line, "the front matter must be lines of 'key: value'")
    return found


class Unquoted(str):
    """A scalar that, inside a schema, may be a number, a switch or null."""


def plain(setting: Setting, convert: Callable[[str], Any] = str) -> Any:
    if isinstance(value := setting.value, dict):
        return {key: plain(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item, convert) for item in value]
    return None if value is None else convert(value)
