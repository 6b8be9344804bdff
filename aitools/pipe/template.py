"""`context_format`: a prompt and its data become messages."""

import re

from aitools.core.events import Notify, ignore
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params, script_path
from aitools.core.state import restore_braces


def compose(prompt: str, data: str, params: Params, notify: Notify = ignore) -> list[str]:
    """The text of each user message. Without data that is the prompt alone, and by default the other way round too."""
    template: str = params["context_format"]
    if not data or (not prompt and template == DEFAULT_CONTEXT_FORMAT):
        return [prompt or data]
    if path := script_path("context_format", template):
        from aitools.pipe.scripts import build_messages

        return build_messages(path, data, prompt, params, notify)
    template = _unclosable(template, data)
    if data.endswith("\n"):
        template = template.replace("{data}\n", "{data}")
    around_data = (prompt.join(map(restore_braces, piece.split("{prompt}"))) for piece in template.split("{data}"))
    return [data.join(around_data)]


def _unclosable(template: str, data: str) -> str:
    """Change the tags or the code fence around `{data}`, if the data holds what would close them."""
    before, _, after = template.partition("{data}")
    closer = after.lstrip()
    if closer.startswith("```") and "```" in data:
        fence = closer[: len(closer) - len(closer.lstrip("`"))]
        longest = max(len(run[0]) for run in re.finditer("`{3,}", data))
        return template.replace(fence, "`" * max(len(fence), longest + 1))
    if closer.startswith("</") and "<" in data:
        tag = re.escape(closer[2:].partition(">")[0])
        if re.search(rf"<\s*+/\s*+{tag}\b", data, re.IGNORECASE):
            from hashlib import sha256

            # No text can be made to hold its own hash, and equal data still gives an equal request.
            suffix = sha256(data.encode(errors="replace")).hexdigest()[:12]
            return "{data}".join(re.sub(rf"</?{tag}(?=[\s>])", rf"\g<0>-{suffix}", side) for side in (before, after))
    return template
