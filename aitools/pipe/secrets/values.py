"""What a value says about itself: whether it could be a secret, or is a word, a number, a sentence or a stand-in."""

from aitools.pipe.secrets.names import FAINT, KEY, LIKELY, PASSWORD, Hint
from aitools.pipe.secrets.search import regex

_STAND_IN = (
    rb"(?i)\$(?:[{(][{(\w.]*+(?:[-:=?)}/\s]|$)|[a-z_]++(?:[,;)]*+$|->|::|[\[{])|(?-i:[A-Z_][A-Z0-9_]*$)|[0-9]$|env:)|\{.*\}$|\{\{|#\{|<.*>$|<[a-z_-]+$|%\w+%$"
    rb"|(?:[^\w%]*+%(?:\(\w+\))?[srd])++\W*$"
    rb"|[^\w\x80-\xff]*$|x+$|[\[(]?(?:redacted|hidden|filtered|masked|sensitive(?: value)?|not set|none)[\])]?$"
    rb"|your[_-]|.*(?:\.\.\.|[_-]here)$|.{0,12}(?:\*{3}|x{8}|\xe2\x80\xa2)|\\N$|.*MASKED_[0-9a-f]{12}|arn:|op://"
    rb"|(?-i:[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD)$)|-----BEGIN |(?:\*[a-z]++){3,}\*$"
)
_SWITCH_OR_STATUS = (
    rb"(?i)(?:true|false|yes|no|[yntf]|on|off|none|null|nil|nan|n/?a|undefined|unknown|empty|blank|unset|set|ok"
    rb"|enabled|disabled|required|optional|present|missing|valid|invalid|expired|active|inactive|locked|changed"
    rb"|unchanged|updated|reset|weak|medium|strong|good|bad|pass|passed|fail|failed|pending|correct|incorrect|wrong"
    rb"|accepted|denied|never|always|auto|prompt|ask|str|string|text|varchar|bytes|int|integer|bool|boolean|any"
    rb"|not_supported|nullable|sometimes|confirmed|m(?:in|ax):[0-9]++)"
    rb"(?:[.!]?|(?-i:\|[a-z_]++(?::[^|]++)?)++)$"  # or rules of validation: `required|min:8`
)
_NUMBER = rb"[-+$]?[0-9][0-9.,:/ TZ+-]*+(?:[eE][-+]?[0-9]{1,3}|%|[a-zA-Z]{1,2}| ?days?)?$"
_SENTENCE = (
    rb"(?i:\b(?:the|an?|to|for|of|is|in|if|or|not|with|your|must|be|used?|user|password|key|token|secret)\b)"
    rb"|, |[.?:]$|^[A-Z\xc3][a-z\x80-\xff]++(?: [a-z\x80-\xff']++)++!?$"
)
_TRANSLATED = (
    rb"(?i)(?:passwor[dt]|kennwort|contrase.{2,6}a|senha|wachtwoord|(?:[\\\x80-\xff](?:u[0-9a-f]{4})?)++):? ?$"
)
_PLACE = rb"(?:~|\.{1,2}|[A-Z]:)?[/\\]+(?:[a-z_.][a-z0-9_.-]*+|[A-Z][a-z]++)(?:[/\\]|$)|[a-z][a-z0-9+]*+://"
_PUBLIC = (  # an address for mail or on Ethereum, or a media type
    rb"[\w.+-]++@[a-z0-9-]++(?:\.[a-z]++)++$|0x[0-9a-fA-F]{40}$|(?:application|audio|image|text|video)/[\w.+-]++$"
)
# Words that are joined as in an identifier, each with a few digits at most: `db-password-v2`, `OAuth2Bearer`.
_WORD = (
    rb"(?:[A-Z]{0,2}[a-z]{3,}+[0-9]{0,4}+|[A-Z]{2,}+[0-9]{0,3}+(?![a-z])|[A-Z]{2,}(?=[A-Z][a-z]{3})"
    rb"|[A-Z][a-z]?[0-9]{1,5}+(?=[A-Z][a-z]{3})"
    rb"|(?:[A-Za-z]{1,2}+[0-9]{0,2}+|[0-9]++[a-z]?)(?![^\W_]))"
)
_IDENTIFIER = rb"[_.]*+(?:%s[-_./:,=]{0,2}+)++$|(?:[A-Z]{0,5}+[a-z]{2,}+|[A-Z][a-z])++$" % _WORD
_WORDS_OR_CODE = rb"\s|\w[(\[].*[)\](]$|^\*?[(\[{<]|^[A-Za-z_.]{5,}[(\[]"
_UNSPEAKABLE = (
    rb"^(?=.*[0-9])(?=.*[A-Z])[A-Za-z0-9]*?(?:[A-Z][b-df-hj-np-tv-xz]{3}|[0-9][a-z]|[0-9][A-Z]$)[A-Za-z0-9]*$"
)
# What words and names seldom have: a rare pair of letters, five consonants, digits between letters.
_ODDITY = (
    rb"(?i:(?!x[tpcm]|ql|j[sw]|bj|[nt]x|tz)(?=[jqvxz][b-df-hj-np-tv-xz]|[b-df-hj-np-tv-xz][jqxz]|q[aeio]))"
    rb"(?![a-z][A-Z]|.[A-Z][a-z]).|[b-df-hj-np-tv-xz]{5}|(?<=[A-Za-z])[0-9]++(?=[a-z]|[A-Z](?![a-z]))"
)
_WORD_AND_DIGITS = rb"[A-Za-z]{4,}+(?!(?:32|64|128|256|384|512)$)[0-9]{2,}+$"
# The usual value in a column of passwords, which is spared the longer patterns.
_USUAL = (
    rb"(?=.{8})(?![Yy]our|YOUR|[0-9]{4}-)(?=[A-Za-z0-9].{0,12}?(?:[a-z][A-Z0-9]|[A-Z][0-9]))[A-Za-z0-9!#$%&+=?@^~]++"
    rb"(?:[-_](?!(?i:xxx|here)|[0-9a-f]{12})[A-Za-z0-9!#$%&+=?@^~]*+)*+"
)


def is_stand_in(value: bytes) -> bool:
    """Whether this only marks the place of a secret: a variable, a template, stars, a glob, or our placeholder."""
    return bool(regex(_STAND_IN).match(value[:300]))


def is_secret(value: bytes, hint: Hint) -> bool:
    """Whether a literal value, under a name that gives this hint, is to be hidden."""
    if hint >= KEY:
        return bool(regex(_USUAL).fullmatch(value)) or _could_be_secret(value[:300].strip(), hint)
    if hint == FAINT:
        return len(value) >= 12 and looks_random(value) and not regex(_WORD_AND_DIGITS).match(value)
    return hint == LIKELY and looks_random(value)


def secrets_among(cells: list[bytes], hint: Hint) -> list[bytes]:
    """`is_secret` for a column whose cells hold no line end. One search passes over the usual ones."""
    doubtful = (
        regex(rb"\n(?!%s\n)(.*+)(?=\n)" % _USUAL).findall(b"\n%s\n" % b"\n".join(cells)) if hint >= KEY else cells
    )
    harmless = {cell for cell in set(doubtful) if not is_secret(cell, hint)}
    return [cell for cell in cells if cell not in harmless] if harmless else cells


def looks_random(value: bytes) -> bool:
    """Whether a value is unlikely to be a word, a name, a number, a place or code."""
    value = value[:300]
    if len(value) < 8 or not regex(rb"[A-Za-z]").search(value) or regex(_WORDS_OR_CODE).search(value):
        return False
    if is_stand_in(value) or regex(b"|".join([_NUMBER, _PLACE, _PUBLIC])).match(value):
        return False
    if regex(_WORD_AND_DIGITS).match(value) or regex(_UNSPEAKABLE).search(value):
        return True
    is_mixed = value.isalnum() and not regex(rb".{0,10}$|[a-z]++$|[A-Z]++$|(?:[A-Z]++[a-z]{2,}+)++$").match(value)
    if is_mixed and len(regex(_ODDITY).findall(value)) >= max(2, len(value) // 5):
        return True
    return not regex(_IDENTIFIER).match(value.rstrip(b".,:;)")) and bool(
        regex(rb"[0-9!@#$%^&*+]|[a-z][A-Z]").search(value)
    )


def is_sentence(value: bytes) -> bool:
    return b" " in value and bool(regex(_SENTENCE).search(value))


def _could_be_secret(value: bytes, hint: Hint) -> bool:
    if is_stand_in(value) or regex(_SWITCH_OR_STATUS).match(value) or regex(_PLACE).match(value):
        return False
    if hint == KEY and len(value) == 1:  # HTML's accesskey
        return False
    if value.isdigit():  # a PIN is a password, but a count is not, and ACCOUNT_KEY may number the accounts
        return len(value) >= (4 if hint == PASSWORD else 20)
    if regex(_NUMBER).match(value) and not regex(rb"[0-9]{5,}[a-zA-Z]+$").match(value):
        return False
    return not is_sentence(value) and (value == b"password" or not regex(_TRANSLATED).match(value))
