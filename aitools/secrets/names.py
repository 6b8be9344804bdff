"""This module judges from a name, and from the value beside it, whether that value could be a secret."""

from enum import IntEnum
from functools import lru_cache

from aitools.secrets.search import regex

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


class Hint(IntEnum):
    NONE = 0
    FAINT = 1  # only a long random value is a secret
    LIKELY = 2  # a value is a secret if it looks like one
    KEY = 3  # any literal value is, but for numbers
    PASSWORD = 4  # any literal value is


NONE, FAINT, LIKELY, KEY, PASSWORD = Hint  # these are read for every cell, and an enum's attributes are slow


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_OF_PASSWORDS = _words(
    "db database sql mysql pg postgres mongo mongodb redis rabbit rabbitmq mq smtp imap mail email ftp sftp ssh ldap"
    " bind proxy admin root user login auth default keystore store key ssl vpn wifi vnc api app require"
)
_OF_KEYS = _words(
    "api secret access private account signing encryption master license licence subscription shared preshared hmac"
    " aes crypt"
)
_OF_TOKENS = _words(
    "api auth access refresh bearer session bot private oauth secret security personal deploy admin github gitlab"
    " slack vault npm"
)
_OF_SECRETS = _words("client app api jwt consumer shared webhook session cookie signing oauth auth token")

# Each telling word: what it says alone, and what it says after one of the words beside it.
_TELLING: dict[bytes, tuple[Hint, frozenset[bytes], Hint]] = {
    **dict.fromkeys(_words("password passwd passphrase passcode passwort psk"), (PASSWORD, frozenset(), NONE)),
    **dict.fromkeys(_words("pass pwd pw"), (LIKELY, _OF_PASSWORDS, PASSWORD)),
    **dict.fromkeys(
        _words("passwords secrets credential credentials creds authorization"),
        (LIKELY, frozenset(), NONE),
    ),
    b"secret": (LIKELY, _OF_SECRETS, KEY),
    b"token": (FAINT, _OF_TOKENS, KEY),
    b"key": (NONE, _OF_KEYS, KEY),
    b"keys": (NONE, _OF_KEYS, LIKELY),
    b"auth": (LIKELY, _words("basic http"), KEY),
    **dict.fromkeys(_words("tokens salt"), (FAINT, frozenset(), NONE)),
}
# "Password" in other languages, whose words for a status we do not know. So outside a table, the value must tell too.
_FOREIGN = (
    *"kennwort wachtwoord senha contraseña contrasena hasło lösenord".encode().split(),
    *"пароль Пароль 密码 密碼 パスワード 비밀번호".encode().split(),
    b"mot de passe",
)
ANCHORS = (b"pass", b"pw", b"psk", b"secret", b"token", b"cred", b"auth", b"key", b"salt", *_FOREIGN)
"""Every telling word holds one of these."""

# After the telling word, these leave it what it was, and the next ones make it the name of something else.
_VARIANTS = _words(
    "prod production live dev development test staging stage qa uat local old new current previous primary secondary"
    " backup confirm confirmation repeat again value plain plaintext raw base b hex encoded encrypted hash digest v"
)
_FACTS = _words(
    "id ids uuid name names file filename path dir directory url uri endpoint host server domain port type kind mode"
    " method provider scheme algorithm format encoding length len size min max count counts limit policy rule rules"
    " regex pattern label hint prompt placeholder message msg error text title description help field param header"
    " prefix suffix env var ref arn version status state enabled required expiry expires expired expiration ttl age"
    " timeout date time at on changed updated created last used usage strength score rate fingerprint user username"
    " email class selector command cmd stdin source sock"
)
# Before it, these say that it is a switch, a text to show or a key of another sort.
_NOT_SECRET = _words(
    "has is no use show hide ask require requires allow enable disable need needs forgot forgotten invalid wrong"
    " missing enter min max num public pub publishable site host sort partition primary foreign cache idempotency"
    " routing object row gpg next page continuation pagination sync eos bos pad unk sep cls mask"
)
_TICKETS = _words("boarding season day ski rail travel parking")  # before "pass"
_MOSTLY_SHOWN = _words("reset change update")


@lru_cache(4096)
def hint_of(name: bytes) -> Hint:
    if not regex(b"(?i)" + b"|".join(ANCHORS)).search(name) or len(name) > 100:
        return NONE
    if is_foreign(name):
        return LIKELY
    words = [part for word in regex(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+").findall(name) for part in _unglued(word.lower())]
    hints = [_hint_at(words, index, name) for index, word in enumerate(words) if word in _TELLING]
    return max(hints, default=NONE)


def is_foreign(name: bytes) -> bool:
    return name.lower() in _FOREIGN


def _unglued(word: bytes) -> list[bytes]:
    """`dbpass` and `PGPASSWORD` as two words; `bypass` and `monkey` as one."""
    for telling, (alone, leads, _) in _TELLING.items():
        lead = word.removesuffix(telling)
        if lead and lead != word and (lead in leads or (alone and len(telling) > 5)):
            return [lead, telling]
    return [word]


def _hint_at(words: list[bytes], index: int, name: bytes) -> Hint:
    word, before = words[index], words[:index]
    after = [other for other in words[index + 1 :] if other not in _VARIANTS]
    if word == b"pass" and not _TICKETS.isdisjoint(before[-1:]):
        return NONE
    alone, leads, led = _TELLING[word]
    hint = led if before and before[-1] in leads else alone
    if name.isupper() and b"_" in name and word in (b"secret", b"token"):  # an environment variable
        hint = KEY
    elif word == b"key" and before and not hint:
        hint = FAINT if name.isupper() or before[-1] in (b"app", b"auth", b"client", b"service") else hint
    elif name in (b"pwd", b"Pwd"):  # PWD is the working directory
        hint = PASSWORD
    if not _FACTS.isdisjoint(after[-1:]) or (after and after[0] in _TELLING and hint < KEY):
        return LIKELY if words[index:] == [b"secret", b"id"] and len(before) == 1 and name.isupper() else NONE
    if before and (before[-1] in _NOT_SECRET or before[0] in _NOT_SECRET):
        is_doubtful = before[-1] not in leads and (len(before) > 1 or before[0] not in (b"primary", b"site", b"cache"))
        if is_doubtful or before[0] in (b"has", b"is", b"no", b"use", b"public"):
            return LIKELY if hint == PASSWORD else NONE
    if after or (before and before[-1] in _MOSTLY_SHOWN):
        return min(hint, LIKELY if hint >= KEY else FAINT)
    return hint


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
