"""A text and a question are spelt alike for the index: without case and accents, and with names in their parts.

In a script that is written without spaces, each character is a word, and a question seeks runs of them.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

_ACCENTS = ((0x300, 0x36F), (0x591, 0x5C7), (0x640, 0x640), (0x64B, 0x65F), (0xAD, 0xAD), (0x200B, 0x200D))
_ALPHABETS_WITHOUT_SPACES = ((0xE00, 0xFFF), (0x1000, 0x109F), (0x1780, 0x17FF))  # Thai, Lao, Tibetan, Myanmar, Khmer
_IDEOGRAPHS = ((0x3400, 0x9FFF), (0x20000, 0x323AF))
_SYLLABLES = ((0x3040, 0x30FF), (0xAC00, 0xD7AF))  # These are kana and Hangul, which joins particles to its words.
_PLAIN_LETTERS = {
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "\u0131": "i",
    "æ": "ae",
    "œ": "oe",
}  # Unicode does not decompose these.
_INNER_CAPITAL = re.compile(r"([A-Z])(?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]{2}))")  # merge|Config, HTTP|Server
_HYPHENATED = "\u2010\n *"  # A man page breaks a word like this.

_MAX_WORDS = 120  # Of a longer question, the words at its two ends are sought.
STEM_LENGTH = 5  # Words that share this many letters are mostly forms of one word, in any language.
_MAX_ENDING = 3
_MIN_PART, _MAX_COMPOUND = 3, 16
_RUN_OF_LETTERS = 4  # So many letters of Thai say as much as two characters of Chinese.

# These count for less than a word, since they come on top of the words that they are made of.
_STEM_WEIGHT = 0.5
_PAIR_WEIGHT = 0.2
_CHARACTER_WEIGHT = 0.4


class Term(NamedTuple):
    """A Term is one thing that is sought, in any of its spellings, each of which is a phrase for FTS5.

    Its `weight` is 1 for a word of the question.
    """

    spellings: tuple[str, ...]
    weight: float = 1.0


class _Folding(dict[int, str]):
    """This table for `str.translate` is filled as characters are met."""

    def __missing__(self, code: int) -> str:
        folded = self[code] = chr(code) if code < 0x80 else _folded(chr(code))
        return folded


_FOLDING = _Folding()


def _folded(character: str) -> str:
    bare = "".join(each for each in unicodedata.normalize("NFKD", character) if not _is_in(each, _ACCENTS))
    spelt = []
    for each in unicodedata.normalize("NFC", bare).casefold():
        if unicodedata.category(each)[0] not in "LMN":
            spelt.append(" ")
        else:
            spelt.append(f" {each} " if is_unspaced(each) else _PLAIN_LETTERS.get(each, each))
    return "".join(spelt)


def _is_in(character: str, ranges: tuple[tuple[int, int], ...]) -> bool:
    return any(first <= ord(character) <= last for first, last in ranges)


def is_unspaced(word: str) -> bool:
    """Tell whether a word is one character of a script that is written without spaces."""
    return len(word) == 1 and _is_in(word, (*_ALPHABETS_WITHOUT_SPACES, *_IDEOGRAPHS, *_SYLLABLES))


def searchable(text: str) -> str:
    """Return a text as the index is given it. The index itself parts words at ASCII signs, and stems English."""
    parts = _INNER_CAPITAL.split(text)
    if len(parts) > 1:
        parts[1::2] = [" " + capital for capital in parts[1::2]]
        text = "".join(parts)
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", re.sub(_HYPHENATED, "", text)).translate(_FOLDING)


def words(text: str) -> list[str]:
    return re.findall(r"[0-9a-z\x80-\U0010ffff]+", searchable(text).lower())


def terms(question: str) -> list[Term]:
    """Return what is sought for a question: its words, their other forms, and the pairs that they stand in."""
    typed = words(question)
    if len(typed) > _MAX_WORDS:
        typed = typed[: _MAX_WORDS // 2] + typed[-_MAX_WORDS // 2 :]
    found: list[Term] = []
    for has_no_spaces, run in groupby(typed, is_unspaced):
        found += (_of_characters if has_no_spaces else _of_words)(list(run))
    for name in re.findall(r"\w+(?:(?:[.:/-]|::)\w+)*", question, re.ASCII)[:_MAX_WORDS]:
        if len(parts := words(name)) > 1:
            found.append(Term((phrase(*parts), phrase("".join(parts)))))
    return list({term.spellings: term for term in found}.values())


def _of_words(run: list[str]) -> Iterator[Term]:
    for word in run:
        # The text may have GitHub or file_name where the question has github or filename.
        cuts = range(_MIN_PART, len(word) - _MIN_PART + 1) if len(word) <= _MAX_COMPOUND else ()
        yield Term((phrase(word), *(phrase(word[:at], word[at:]) for at in cuts)))
        if len(word) >= STEM_LENGTH and not word.isdigit():
            yield Term((phrase(word[: max(STEM_LENGTH, len(word) - _MAX_ENDING)]) + "*",), _STEM_WEIGHT)
    for first, second in pairwise(run):
        yield Term((phrase(first, second),), _PAIR_WEIGHT)


def _of_characters(run: list[str]) -> Iterator[Term]:
    length = min(len(run), _RUN_OF_LETTERS if _is_in(run[0], _ALPHABETS_WITHOUT_SPACES) else 2)
    for at in range(len(run) - length + 1):
        yield Term((phrase(*run[at : at + length]),), min(1.0, 2 / length))
    if len(run) > 1:
        yield from (Term((phrase(each),), _CHARACTER_WEIGHT) for each in run if _is_in(each, _IDEOGRAPHS))


def phrase(*parts: str) -> str:
    """Quote words for FTS5. They hold no ASCII sign, so none can end the quotes."""
    return f'"{" ".join(parts)}"'
