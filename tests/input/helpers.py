import json

from aitools.core.params import resolve
from aitools.input.decode import Reading
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def pipeline(format="text", fields=(), notices=None, header=None, **params):
    notify = (notices if notices is not None else []).append
    return Pipeline(resolve([{"format": format, **params}]), Masker(), notify, Reading(None, fields, header))


def rendered(text, format="text", size=65536, **options):
    return pipeline(format, **options).text(iter(pieces(text.encode(), size)))


def records(text, **options):
    return json.loads(rendered(text, "json", **options))


def parts(text, tokens, format="text", size=4096, **options):
    chunks = pieces(text.encode(), size) if isinstance(text, str) else map(str.encode, text)
    return pipeline(format, **options).parts(iter(chunks), tokens)


def restored(masker, text):
    return masker.restorer([text]).restore(text)


def sent(ai, server, stdin, *options):
    """The data in the request that `ai-send` makes."""
    ran = ai("send", *options, "why?", stdin=stdin)
    assert ran.err == ""
    message = server.last.texts[-1]
    return message[message.index("\n") + 1 : message.rindex("</data")]
