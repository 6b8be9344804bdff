"""The one list of telling names: what the name of a variable, field, option or column says about its value."""

from enum import IntEnum
from functools import lru_cache

from aitools.pipe.secrets.search import regex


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
