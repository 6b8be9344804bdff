import json

from aitools.core.params import resolve
from aitools.pipe.masking import Masker
from aitools.pipe.render import render, render_parts


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def rendered(text, format="text", fields=(), notices=None, size=65536, **params):
    notify = (notices if notices is not None else []).append
    return render(pieces(text, size), resolve([{"format": format, **params}]), fields, Masker(), notify)


def records(text, **options):
    return json.loads(rendered(text, "json", **options))


def parts(text, tokens, format="text", fields=(), size=4096, **params):
    chunks = pieces(text, size) if isinstance(text, str) else text
    return render_parts(chunks, resolve([{"format": format, **params}]), fields, Masker(), lambda notice: None, tokens)


def sent(ai, server, stdin, *options):
    """The data in the request that `ai-send` makes."""
    ran = ai("send", *options, "why?", stdin=stdin)
    assert ran.err == ""
    message = server.last.texts[-1]
    return message[message.index("\n") + 1 : message.rindex("</data")]
