import random
import runpy
import sys

import pytest

from aitools.secrets import automaton


@pytest.mark.parametrize(("version", "library"), [((3, 14), "ahocorasick_rs"), ((3, 15), "daachorse")])
@pytest.mark.parametrize("is_for_long_text", [False, True])
def test_each_library_finds_every_hit_in_the_order_of_their_ends(monkeypatch, version, library, is_for_long_text):
    pytest.importorskip(library)
    with monkeypatch.context() as patched:
        patched.setattr(sys, "version_info", version)
        module = runpy.run_path(automaton.__file__)
    chance = random.Random(0)
    patterns = [bytes(chance.choices(b"ab\0\xff", k=chance.randint(1, 4))) for _ in range(40)]
    text = bytes(chance.choices(b"abc\0\xff", k=500))
    expected = [
        (index, start, start + len(pattern))
        for index, pattern in enumerate(patterns)
        for start in range(len(text))
        if text.startswith(pattern, start)
    ]
    found = module["Automaton"](patterns, is_for_long_text=is_for_long_text).find(text)
    assert found == sorted(expected, key=lambda hit: hit[::-1])
