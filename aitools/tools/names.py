"""Tool names that every provider accepts."""

import re
from collections.abc import Iterable
from zlib import crc32

_LONGEST = 64


def portable(names: Iterable[str]) -> dict[str, str]:
    """A distinct, acceptable name for each of `names`. One that is acceptable already stays as it is."""
    mapped = {name: re.sub(r"^(?=[0-9-]|$)|[^A-Za-z0-9_-]", "_", name) for name in names}
    taken = {name for name, simple in mapped.items() if name == simple}
    for name, simple in mapped.items():
        # Names in other scripts would all become underscores, so those are told apart by a checksum too.
        if len(simple) > _LONGEST or (simple != name and (simple in taken or not name.isascii())):
            mapped[name] = f"{simple[: _LONGEST - 9]}_{crc32(name.encode(errors='replace')):08x}"
        taken.add(mapped[name])
    return mapped
