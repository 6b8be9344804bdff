"""Masks secrets before formatting can part them from what shows them to be secrets."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, tee
from typing import Any

from aitools.core import codec
from aitools.core.params import Params
from aitools.pipe import lines, records, secrets
from aitools.pipe.masking import Masker

_LONGEST_KEY = 40_000
_BATCH = 64
_NAME_HINTS = ("pass", "pwd", "secret", "token", "key", "auth")
_LABELS = ("name", "Name", "NAME", "key", "Key", "KEY", "ParameterKey", "variable", "Variable_name", "setting")
_VALUES = ("value", "Value", "VALUE", "ParameterValue")

_is_secret_name = lru_cache(4096)(secrets.is_secret_name)


def whole_keys(blocks: Iterable[str]) -> Iterator[str]:
    """The blocks, joined where a private key runs from one into the next."""
    held = ""
    for block in blocks:
        held += block
        begin = held.rfind("-----BEGIN ", -_LONGEST_KEY)
        if begin < 0 or "PRIVATE KEY" not in held[begin : begin + 50] or held.find("-----END ", begin) >= 0:
            yield held
            held = ""
    if held:
        yield held


def without_keys(blocks: Iterable[str], masker: Masker) -> Iterator[str]:
    """Mask private keys alone: one line of such a key, taken by itself, looks like nothing."""
    key = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?:[^-]|-(?!----(?:BEGIN|END) ))*+(?:-----END )?"
    for block in whole_keys(blocks):
        yield re.sub(key, lambda found: masker.mask(found[0]), block) if "PRIVATE KEY" in block else block


def hide(value: Any, masker: Masker) -> Any:
    """A record's value with its secrets masked, each judged together with the name of its field."""
    return _hidden("", value, masker) if _holds_secret(value, masker) else value


def hide_all(rows: Iterator[lines.Record], masker: Masker) -> Iterator[lines.Record]:
    """`hide` for each record. It reads ahead, since one search of many records costs far less than one of each."""
    while batch := list(islice(rows, _BATCH)):
        if _holds_secret([row.value for row in batch], masker):
            batch = [row._replace(value=hide(row.value, masker)) for row in batch]
        yield from batch


def _holds_secret(value: Any, masker: Masker) -> bool:
    if not masker.enabled:
        return False
    leaves: dict[tuple[str, str], None] = {}
    _collect("", value, leaves)
    names = dict.fromkeys([name for name, _ in leaves])
    if any(map(_is_secret_name, names)):
        return True
    telling = set(filter(_is_telling, names))
    probe = "\n".join([*names, *(f'"{name}":"{text}"\n{text}' if name in telling else text for name, text in leaves)])
    return masker.mask(probe) != probe


def without_secret_columns(start: str, blocks: Iterator[str], params: Params, masker: Masker) -> Iterator[str]:
    """Every line as it came, except for a table's cells that `hide` would hide. The text begins with `start`."""
    params = {**params, "input": "auto"}
    header = records.read([start], params, candidates=records.TABLE_KINDS).header
    if not any(name in _VALUES or _is_telling(name) for name in header):
        yield from blocks
        return
    ahead, behind = tee(lines.split(without_keys(blocks, masker), params["max_input"]))
    rows, to_hide = tee(records.read(ahead, params, candidates=records.TABLE_KINDS).rows)
    number = 1
    for row, hidden in zip(rows, hide_all(to_hide, masker), strict=True):
        yield from islice(behind, row.line - number)  # the header, and empty rows
        number, size = row.line, 0
        while size < len(row.text):
            number, size = number + 1, size + len(next(behind))
        is_changed = isinstance(row.value, dict) and hidden.value != row.value
        yield _hide_cells(row, hidden.value.values(), masker) if is_changed else row.text
    yield from behind


def _hide_cells(row: lines.Record, hidden_cells: Iterable[str], masker: Masker) -> str:
    text, done = row.text, 0
    for cell, hidden in zip(row.value.values(), hidden_cells, strict=False):
        spelt = cell if cell in text else cell.replace('"', '""')
        if (at := text.find(spelt, done)) >= 0:
            # The placeholder stands for the cell as it was spelt, so that putting it back gives the same bytes.
            shown = spelt if hidden == cell else hidden if spelt == cell else masker.hide(spelt)
            text, done = text[:at] + shown + text[at + len(spelt) :], at + len(shown)
    return text


def _is_telling(name: str) -> bool:
    """Whether a field's name could have a part in showing that its value is a secret."""
    return any(hint in name.lower() for hint in _NAME_HINTS)


def _members(name: str, value: dict[str, Any] | list[Any]) -> list[tuple[str, Any]]:
    """Each member, under the name that says what it is."""
    if isinstance(value, list):
        # In a command line, as containers are given one, a flag names the next word.
        names = [name, *(item if isinstance(item, str) and item.startswith("--") else name for item in value)]
        return list(zip(names, value, strict=False))
    members = list(value.items())
    if not value.keys().isdisjoint(_VALUES):  # {"name": "DB_PASSWORD", "value": "..."}
        label = next((value[key] for key in _LABELS if isinstance(value.get(key), str)), None)
        return [(label if label and key in _VALUES else key, item) for key, item in members]
    return members


def _collect(name: str, value: Any, leaves: dict[tuple[str, str], None]) -> None:
    leaves[name, value if isinstance(value, str) else ""] = None
    if isinstance(value, dict | list):
        for inner, item in _members(name, value):
            if type(item) is str:
                leaves[inner, item] = None
            else:
                _collect(inner, item, leaves)


def _hidden(name: str, value: Any, masker: Masker) -> Any:
    if isinstance(value, dict | list):
        items = [_hidden(inner, item, masker) for inner, item in _members(name, value)]
        return items if isinstance(value, list) else dict(zip(map(masker.mask, value), items, strict=True))
    if value is None or isinstance(value, bool):
        return value
    text = value if isinstance(value, str) else codec.dumps(value)
    if _is_secret_name(name) and text.strip():
        return masker.hide(text)
    if (masked := masker.mask(text)) != text:
        return masked
    pair = f'"{masker.mask(name)}":"{text}"'
    return value if masker.mask(pair) == pair else masker.hide(text)
