"""A value is judged to be a secret, or not, in two steps: first by its name, and then by the value itself.

`hint_of` splits a name into words and looks for a secret word, such as "password", "token" or "key". The words around
it strengthen the hint (`api_key`), weaken it (`reset_password`) or cancel it (`token_url`).

`is_secret` then judges the value, and a stronger hint needs less evidence:

    Hint      Example names            The value is a secret if it is
    PASSWORD  password, DB_PASS        any literal, also a PIN, but no stand-in, status, path or sentence
    KEY       api_key, GITHUB_TOKEN    the same, except that it must be very long if it is a number
    LIKELY    secret, credentials      random-looking
    FAINT     token, STRIPE_KEY        random-looking and long
    NONE      user, password_length    never
"""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from aitools.secrets.search import regex

_MAX_NAME_LENGTH = 100  # Anything longer is data that happens to hold a secret word.
_JUDGED_LENGTH = 300  # Only this much of a value is judged, which bounds the time that the patterns take.
_MIN_RANDOM_LENGTH = 8  # A shorter value cannot be told from an abbreviation.
_MIN_FAINT_LENGTH = 12  # Under a faint hint, a shorter value is more often an id.
_MIN_PIN_DIGITS = 4  # A shorter number under "password" is more often a count or a flag.
_MIN_KEY_DIGITS = 20  # A shorter number fits in 64 bits, and ACCOUNT_KEY may just number the accounts.
_MIN_ODDITIES = 2  # Many real names have one odd sequence of letters. See `_ODDITY`.
_LETTERS_PER_ODDITY = 5  # A long name has more by chance, so the number that is needed grows with the length.
_MIN_UNAMBIGUOUS_LENGTH = 6  # A secret word this long does not end other words, as "pass" ends "bypass".

# These patterns describe values that are not secrets.

_STAND_IN = rb"""(?ix)
      \$ (?: [{(] [{(\w.]*+ (?: [-:=?)}/\s] | $ )                   # ${DB_PASS}  $(cat file)
           | [a-z_]++ (?: [,;)]*+$ | -> | :: | [\[{] )              # $password  $this->password
           | (?-i: [A-Z_][A-Z0-9_]*$ ) | [0-9]$ | env: )            # $KEY2  $1  $env:KEY
    | \{.*\}$ | \{\{ | \#\{                                         # {password}  {{ vault.key }}  #{key}
    | <.*>$ | <[a-z_-]+$ | %\w+%$                                   # <password>  %PASSWORD%
    | (?: [^\w%]*+ % (?:\(\w+\))? [srd] )++ \W*$                    # %s  %(password)s
    | [^\w\x80-\xff]*$ | x+$                                        # ----  xxx  or nothing at all
    | [\[(]? (?:redacted|hidden|filtered|masked|sensitive(?:\ value)?|not\ set|none) [\])]?$
    | your[_-] | .* (?: \.\.\. | [_-]here )$                        # your-api-key  sk-...  token_here
    | .{0,12} (?: \*{3} | x{8} | \xe2\x80\xa2 )                     # sk-****  or the same with bullets
    | ["']? [ ]?[+.&][ ]? \$?[a-z_][a-z_.]* [ ]?[+.&][ ]? ["']?$    # ' + password + ', between two strings
    | \\N$                                                          # NULL in a database's dump
    | (?-i: \\f[BIR] )                                              # \fIpassword\fR, in a manual's source
    | .*MASKED_[0-9a-f]{12}                                         # one of our placeholders
    | arn: | op://                                                  # a reference into AWS or 1Password
    | (?-i: [A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD)$ )                # OPENAI_API_KEY, the name of a variable
    | -----BEGIN[ ]                                                 # the first line of a key, which is public
    | (?: \*[a-z]++ ){3,} \*$                                       # *p*a*s*s*, a glob
"""
# The cells of a table are data, so `$uperman` is no variable there. Only these say that a password is absent.
_NO_PASSWORD = rb"""(?ix)
      (?: [^\w\x80-\xff]* | x+ | \\N | [-+]?[0-9]{1,3} (?:\.[0-9]{1,2}|%|\ ?days?)?   # ****  xxx  NULL  90 days
        | [0-9]{4}-[0-9]{2}-[0-9]{2} [0-9.: TZ+-]*                                  # a date
        | [\[(<]? (?:redacted|hidden|filtered|masked|sensitive(?:\ value)?|not\ set|none|password) [\])>]
        | redacted | hidden | filtered | masked | not\ set
        | \$\{\w+\} | \{\{.*\}\} | (?-i: \$[A-Z]+_[A-Z_]+ )                         # ${DB_PASS}  {{ key }}  $DB_PASS
      )$
    | your[_-] | .* (?: [_-]here$ | x{8} | MASKED_[0-9a-f]{12} )                    # your-key  key_here  sk-xxxxxxxx
"""
_SWITCH_OR_STATUS = rb"""(?ix)
    (?: true|false|yes|no|[yntf]|on|off|none|null|nil|nan|n/?a|undefined|unknown|empty|blank|unset|set|ok
      | enabled|disabled|required|optional|present|missing|valid|invalid|expired|active|inactive|locked|changed
      | unchanged|updated|reset|weak|medium|strong|good|bad|pass|passed|fail|failed|pending|correct|incorrect|wrong
      | accepted|denied|never|always|auto|prompt|ask|str|string|text|varchar|bytes|int|integer|bool|boolean|any
      | not_supported|nullable|sometimes|confirmed|m(?:in|ax):[0-9]++ )
    (?: [.!]?                                                       # expired.
      | (?-i: \|[a-z_]++ (?::[^|]++)? )++ )$                        # required|min:8, which are rules of validation
"""
# This matches numbers, amounts and times, such as 1e-5, $4.50, 12%, 30ms, 90 days and 2024-01-15T10:15:00Z.
_NUMBER = rb"[-+$]?[0-9][0-9.,:/ TZ+-]*+(?:[eE][-+]?[0-9]{1,3}|%|[a-zA-Z]{1,2}| ?days?)?$"
_DIGITS_AND_LETTERS = rb"[0-9]{5,}[a-zA-Z]+$"  # 123456ab is a weak password, although it reads as a number and a unit.
_SENTENCE = rb"""(?x)
      (?i: \b(?:the|an?|to|for|of|is|in|if|or|not|with|your|must|be|used?|user|password|key|token|secret)\b )
    | ,[ ] | [.?:]$                                                 # the punctuation of prose
    | ^[A-Z\xc3][a-z\x80-\xff]++ (?:[ ][a-z\x80-\xff']++)++ !?$     # Falsches passwort
"""
# In a file of translations, the value of "password" is that word in another language, or in another script.
_TRANSLATED = (
    rb"(?i)(?:passwor[dt]|kennwort|contrase.{2,6}a|senha|wachtwoord|(?:[\\\x80-\xff](?:u[0-9a-f]{4})?)++):? ?$"
)
_PATH_OR_URL = (
    rb"(?:~|\.{1,2}|[A-Z]:)?[/\\]+(?:[a-z_.][a-z0-9_.-]*+|[A-Z][a-z]++)(?:[/\\]|$)"  # ~/.ssh/id_rsa  C:\Users
    rb"|[a-z][a-z0-9+]*+://"  # https://
)
_PUBLIC_VALUE = (
    rb"[\w.+-]++@[a-z0-9-]++(?:\.[a-z]++)++$"  # a mail address
    rb"|0x[0-9a-fA-F]{40}$"  # an address on Ethereum
    rb"|(?:application|audio|image|text|video)/[\w.+-]++$"  # a media type
    rb"|[a-z][a-z0-9.+]{2,}+[-_/][a-z0-9_.+/-]+\.[a-z]{1,4}:?$"  # a file, such as tests/check_md5sum.py
)
_IDENTIFIER_WORD = (
    rb"(?:[A-Z]{0,2}[a-z]{3,}+[0-9]{0,4}+"  # password  OAuth2
    rb"|[A-Z]{2,}+[0-9]{0,3}+(?![a-z])"  # SHA256
    rb"|[A-Z]{2,}(?=[A-Z][a-z]{3})"  # the HTTP of HTTPServer
    rb"|[A-Z][a-z]?[0-9]{1,5}+(?=[A-Z][a-z]{3})"  # the S3 of S3Bucket
    rb"|(?:[A-Za-z]{1,2}+[0-9]{0,2}+|[0-9]++[a-z]?)(?![^\W_]))"  # db  v2  2024
)
# This matches words that are joined as in an identifier, such as db-password-v2 and OAuth2Bearer.
_IDENTIFIER = rb"[_.]*+(?:%s[-_./:,=]{0,2}+)++$|(?:[A-Z]{0,5}+[a-z]{2,}+|[A-Z][a-z])++$" % _IDENTIFIER_WORD
# A test, a file or a target has numbers in its name that `_IDENTIFIER` does not allow, but the rest is plainly a name.
_NUMBERED_NAME = rb"""(?x)
      (?! (?:\w{4}-)++\w{4}$ | (?:\w{5}-)++\w{5}$ | (?:\w{6}-)++\w{6}$ | [0-9a-f-]++$ )  # Unlike a key in groups,
      (?= [a-zA-Z][a-z] ) (?= (?:[^-_.]*+[-_.]){2} | .*/ | .*\.[a-z]{1,4}$ | test[-_] )  # test_x509_v3.sh has parts
      (?: [A-Z]?[a-z]*+[0-9]*+[a-z]? (?:[-_./]|::|$) )++ $                               # of a word and a number.
    | (?: [A-Z]{1,4}[a-z]{2,}+_? )++ (?: [1-4]D | [248]x | [357]x[357] | 2048|4096 ) $ # GBuffer2D ends in a size.
    | Test (?! .*[a-z][0-9]{2,}$ ) (?: (?:[A-Z]|[_/][a-z]?) [a-z]*+[0-9]*+ )++ $         # TestX509 says what it is.
"""
_WORDS_OR_CODE = rb"\s|\w[(\[].*[)\](]$|^\*?[(\[{<]|^[A-Za-z_.]{5,}[(\[]"  # two words  get(key)  [1,2]  config["
_SHORT_OR_WORDS = rb".{0,10}$|[a-z]++$|[A-Z]++$|(?:[A-Z]++[a-z]{2,}+)++$"  # Oddities say too little about these.

# These patterns describe values that are secrets.

_UNPRONOUNCEABLE = rb"""(?x)
    ^(?=.*[0-9]) (?=.*[A-Z]) [A-Za-z0-9]*?                          # Among letters and digits, with a capital, stands
    (?: [A-Z][b-df-hj-np-tv-xz]{3} | [0-9][a-z] | [0-9][A-Z]$ )     # something like Xkcd, or 7m, or a final 9W.
    [A-Za-z0-9]*$
"""
# An oddity is something that words and names seldom have.
_ODDITY = rb"""(?x)
      (?i: (?! x[tpcm] | ql | j[sw] | bj | [nt]x | tz )             # But for those in next, sql, json, obj, ctx and tz,
           (?= [jqvxz][b-df-hj-np-tv-xz] | [b-df-hj-np-tv-xz][jqxz] | q[aeio] ) )  # a rare pair of letters is one,
      (?! [a-z][A-Z] | .[A-Z][a-z] ) .                              # unless it spans two words of camelCase.
    | [b-df-hj-np-tv-xz]{5}                                         # So are five consonants in a row,
    | (?<=[A-Za-z]) [0-9]++ (?= [a-z] | [A-Z](?![a-z]) )            # and digits between letters.
"""
# People choose passwords such as Summer2024. A number of bits, as in base64, does not count.
_WORD_AND_DIGITS = rb"[A-Za-z]{4,}+(?!(?:32|64|128|256|384|512)$)[0-9]{2,}+$"
# This is a shortcut for speed. Most values in a column of passwords match it, and are spared the longer patterns.
_TYPICAL_PASSWORD = (
    rb"(?=.{8})(?![Yy]our|YOUR|[0-9]{4}-)"  # It is long enough, and is neither your-key nor a date.
    rb"(?=[A-Za-z0-9].{0,12}?(?:[a-z][A-Z0-9]|[A-Z][0-9]))"  # It soon changes case, or goes from a letter to a digit.
    rb"[A-Za-z0-9!#$%&+=?@^~]++"
    rb"(?:[-_](?!(?i:xxx|here)|[0-9a-f]{12})[A-Za-z0-9!#$%&+=?@^~]*+)*+"  # No later part makes it a stand-in.
)


class Hint(IntEnum):
    """A Hint says how strongly a name suggests that its value is a secret. The table above gives the meanings."""

    NONE = 0
    FAINT = 1
    LIKELY = 2
    KEY = 3
    PASSWORD = 4


NONE, FAINT, LIKELY, KEY, PASSWORD = Hint  # These are read for every cell, and an enum's attributes are slow.


class _SecretWord(NamedTuple):
    """A _SecretWord gives one hint alone, and a stronger one after a qualifier, as "key" does after "api"."""

    alone: Hint
    qualifiers: frozenset[bytes] = frozenset()
    qualified: Hint = NONE


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_PASSWORD_QUALIFIERS = _words(
    "db database sql mysql pg postgres mongo mongodb redis rabbit rabbitmq mq smtp imap mail email ftp sftp ssh ldap"
    " bind proxy admin root user login auth default keystore store key ssl vpn wifi vnc api app require"
)
_KEY_QUALIFIERS = _words(
    "api secret access private account signing encryption master license licence subscription shared preshared hmac"
    " aes crypt"
)
_TOKEN_QUALIFIERS = _words(
    "api auth access refresh bearer session bot private oauth secret security personal deploy admin github gitlab"
    " slack vault npm"
)
_SECRET_QUALIFIERS = _words("client app api jwt consumer shared webhook session cookie signing oauth auth token")

_SECRET_WORDS = {
    **dict.fromkeys(_words("password passwd passphrase passcode passwort psk"), _SecretWord(PASSWORD)),
    **dict.fromkeys(_words("pass pwd pw"), _SecretWord(LIKELY, _PASSWORD_QUALIFIERS, PASSWORD)),
    **dict.fromkeys(_words("passwords secrets credential credentials creds authorization totp"), _SecretWord(LIKELY)),
    b"secret": _SecretWord(LIKELY, _SECRET_QUALIFIERS, KEY),
    b"token": _SecretWord(FAINT, _TOKEN_QUALIFIERS, KEY),
    b"key": _SecretWord(NONE, _KEY_QUALIFIERS, KEY),
    b"keys": _SecretWord(NONE, _KEY_QUALIFIERS, LIKELY),
    b"auth": _SecretWord(LIKELY, _words("basic http"), KEY),
    **dict.fromkeys(_words("tokens salt"), _SecretWord(FAINT)),
}
# These mean "password" in other languages. We do not know those languages' words for a status, such as "expired", so
# outside a table the value must look random too.
_FOREIGN = (
    *"kennwort wachtwoord senha contraseña contrasena hasło lösenord".encode().split(),
    *"пароль Пароль 密码 密碼 パスワード 비밀번호".encode().split(),
    b"mot de passe",
)
ANCHORS = (b"pass", b"pw", b"psk", b"secret", b"token", b"cred", b"auth", b"key", b"salt", b"totp", *_FOREIGN)
"""Every secret word holds one of these, so a text without them has no name that gives a hint."""

# After a secret word, these change nothing: DB_PASSWORD_PROD is still a password.
_VARIANTS = _words(
    "prod production live dev development test staging stage qa uat local old new current previous primary secondary"
    " backup confirm confirmation repeat again value plain plaintext raw base b hex encoded encrypted hash digest v"
)
# At the end of a name, these make it a fact about the secret, such as password_length or TOKEN_URL.
_ATTRIBUTES = _words(
    "id ids uuid name names file filename path dir directory url uri endpoint host server domain port type kind mode"
    " method provider scheme algorithm format encoding length len size min max count counts limit policy rule rules"
    " regex pattern label hint prompt placeholder message msg error title description help field param header"
    " prefix suffix env var ref arn version status state enabled required expiry expires expired expiration ttl age"
    " timeout date time at on changed updated created last used usage strength score rate fingerprint user username"
    " email class selector command cmd stdin source sock"
)
# Before a secret word, these make it a switch (has_password), a text to show (forgot_password), or a key or token
# of another sort (sort_key, next_token).
_DISQUALIFIERS = _words(
    "has is no use show hide ask require requires allow enable disable need needs forgot forgotten invalid wrong"
    " missing enter min max num public pub publishable site host sort partition primary foreign cache idempotency"
    " routing object row gpg next page continuation pagination sync eos bos pad unk sep cls mask"
)
_FIRM_DISQUALIFIERS = _words("has is no use public")  # These outweigh a qualifier, as in has_api_key.
_OWNERS = _words("primary site cache")  # Alone, these do not disqualify: cache_password is the cache's password.
_KEY_HOLDERS = _words("app auth client service")  # Before "key", these give a faint hint.
_TICKETS = _words("boarding season day ski rail travel parking")  # Before "pass", these make it a ticket.
_ACTIONS = _words("reset change update")  # reset_password is more often a button's label than a password.


@lru_cache(4096)
def hint_of(name: bytes) -> Hint:
    """Return the strongest hint that any secret word in a name gives."""
    if not regex(b"(?i)" + b"|".join(ANCHORS)).search(name) or len(name) > _MAX_NAME_LENGTH:
        return NONE
    if any(map(is_foreign, [name, *regex(rb"[-_. ]").split(name)])):
        return LIKELY
    spelt_apart = regex(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+").findall(name)
    words = [word for compound in spelt_apart for word in _split_compound(compound.lower())]
    hints = [_hint_in_context(words, index, name) for index, word in enumerate(words) if word in _SECRET_WORDS]
    return max(hints, default=NONE)


def is_foreign(name: bytes) -> bool:
    """Tell whether a name is the word for "password" in a language other than English."""
    return name.lower() in _FOREIGN


def _split_compound(word: bytes) -> list[bytes]:
    """Split `dbpass` or `pgpassword` into two words, but leave `bypass` and `monkey` whole."""
    for ending, meaning in _SECRET_WORDS.items():
        prefix = word.removesuffix(ending)
        is_unambiguous = meaning.alone and len(ending) >= _MIN_UNAMBIGUOUS_LENGTH
        if prefix and prefix != word and (prefix in meaning.qualifiers or is_unambiguous):
            return [prefix, ending]
    return [word]


def _hint_in_context(words: list[bytes], index: int, name: bytes) -> Hint:
    """Return the hint of the secret word at `index`, weakened or cancelled by the other words of the name."""
    word, before = words[index], words[:index]
    previous = before[-1] if before else b""
    after = [other for other in words[index + 1 :] if other not in _VARIANTS]
    if word == b"pass" and previous in _TICKETS:
        return NONE
    hint = _hint_of_word(word, previous, name)
    if _names_something_else(after, hint):
        is_vault_login = words[1:] == [b"secret", b"id"] and index == 1 and name.isupper()  # VAULT_SECRET_ID
        return LIKELY if is_vault_login else NONE
    if _is_disqualified(word, before):
        return LIKELY if hint == PASSWORD else NONE
    if after or previous in _ACTIONS:  # An unknown word follows, so the value must give more of the evidence.
        return min(hint, LIKELY if hint >= KEY else FAINT)
    return hint


def _hint_of_word(word: bytes, previous: bytes, name: bytes) -> Hint:
    """Return the hint of a secret word, given only the word before it and the case of the name."""
    meaning = _SECRET_WORDS[word]
    if word in (b"secret", b"token") and name.isupper() and b"_" in name:  # It is an environment variable.
        return KEY
    if name in (b"pwd", b"Pwd"):  # In capitals, it is the working directory.
        return PASSWORD
    if previous in meaning.qualifiers:
        return meaning.qualified
    if word == b"key" and previous and (name.isupper() or previous in _KEY_HOLDERS):  # STRIPE_KEY  client_key
        return FAINT
    return meaning.alone


def _names_something_else(after: list[bytes], hint: Hint) -> bool:
    """Tell whether the words after a secret word are what the name is about.

    They are if they end in an attribute (`token_url`), or if a weak word only qualifies the next one (`auth_token`).
    """
    return bool(after) and (after[-1] in _ATTRIBUTES or (after[0] in _SECRET_WORDS and hint < KEY))


def _is_disqualified(word: bytes, before: list[bytes]) -> bool:
    """Tell whether the words before a secret word make it a switch, a label or a key of another sort."""
    if not before or _DISQUALIFIERS.isdisjoint((before[0], before[-1])):
        return False
    if before[0] in _FIRM_DISQUALIFIERS:
        return True
    is_owned = len(before) == 1 and before[0] in _OWNERS
    return not is_owned and before[-1] not in _SECRET_WORDS[word].qualifiers


def is_secret(value: bytes, hint: Hint, *, may_be_prose: bool = True) -> bool:
    """Tell whether a literal value is a secret, under a name that gives this hint.

    Where the syntax rules out a label or a message, `may_be_prose` is false, and a sentence is a passphrase.
    """
    if hint >= KEY:
        if regex(_TYPICAL_PASSWORD).fullmatch(value):
            return True
        value = value[:_JUDGED_LENGTH].strip()
        return _could_be_secret(value, hint) and not (may_be_prose and _is_label(value))
    if hint == FAINT:
        return len(value) >= _MIN_FAINT_LENGTH and looks_random(value) and not regex(_WORD_AND_DIGITS).match(value)
    return hint == LIKELY and looks_random(value)


def is_secret_under(name: bytes, value: bytes, hint: Hint, *, may_be_prose: bool = True) -> bool:
    """Tell whether a value is a secret, and does not just repeat its name.

    {"password": "Password"} is a label, and HEADER_API_KEY = "api-key" is a constant. But a password's name must be
    repeated whole, since POSTGRES_PASSWORD=password is a real password.
    """
    if not is_secret(value, hint, may_be_prose=may_be_prose):
        return False
    plain_value, plain_name = value.lower().translate(None, b"_-.: "), name.lower().translate(None, b"_-")
    return plain_value != plain_name and not (hint <= KEY and plain_name.endswith(plain_value))


def is_secret_cell(value: bytes, hint: Hint, *, may_be_prose: bool = True) -> bool:
    """Tell whether a cell is a secret, in a table that surely holds data. A password may then look like anything."""
    if is_secret(value, hint, may_be_prose=may_be_prose):
        return True
    value = value[:_JUDGED_LENGTH].strip()
    if value.startswith(b"[") and any(is_secret(item.strip(b" \"'"), hint) for item in value.strip(b"[]").split(b",")):
        return True  # A database writes a column of lists so.
    if hint < PASSWORD or (may_be_prose and _is_label(value)):
        return False
    return not regex(_NO_PASSWORD).match(value) and not regex(_SWITCH_OR_STATUS).match(value)


def secrets_among(cells: list[bytes], hint: Hint, judge: Callable[[bytes, Hint], bool]) -> list[bytes]:
    """Return the cells of a column that `judge` takes for secrets. No cell may hold a line end.

    This is faster than judging each cell, because one search passes over all the typical passwords.
    """
    doubtful = cells
    if hint >= KEY:
        doubtful = regex(rb"\n(?!%s\n)(.*+)(?=\n)" % _TYPICAL_PASSWORD).findall(b"\n%s\n" % b"\n".join(cells))
    harmless = {cell for cell in set(doubtful) if not judge(cell, hint)}
    return [cell for cell in cells if cell not in harmless] if harmless else cells


def _could_be_secret(value: bytes, hint: Hint) -> bool:
    """Tell whether a value under a strong hint is a secret, which it is unless it is plainly something else."""
    if is_stand_in(value) or regex(_SWITCH_OR_STATUS).match(value) or regex(_PATH_OR_URL).match(value):
        return False
    if hint == KEY and len(value) == 1:  # HTML's accesskey is one character.
        return False
    if value.isdigit():
        return len(value) >= (_MIN_PIN_DIGITS if hint == PASSWORD else _MIN_KEY_DIGITS)
    return not regex(_NUMBER).match(value) or bool(regex(_DIGITS_AND_LETTERS).match(value))


def _is_label(value: bytes) -> bool:
    """Tell whether a value is a sentence or a translation of "password". People do use that very word as one."""
    return is_sentence(value) or (value != b"password" and bool(regex(_TRANSLATED).match(value)))


def looks_random(value: bytes) -> bool:
    """Tell whether a value is unlikely to be a word, a name, a number, a path or code."""
    value = value[:_JUDGED_LENGTH]
    if len(value) < _MIN_RANDOM_LENGTH or not regex(rb"[A-Za-z]").search(value) or regex(_WORDS_OR_CODE).search(value):
        return False
    if is_stand_in(value) or regex(b"|".join([_NUMBER, _PATH_OR_URL, _PUBLIC_VALUE])).match(value):
        return False
    if regex(_NUMBERED_NAME).match(value) and len(regex(_ODDITY).findall(value)) < _MIN_ODDITIES:
        return False
    if regex(_WORD_AND_DIGITS).match(value) or regex(_UNPRONOUNCEABLE).search(value) or _has_many_oddities(value):
        return True
    if regex(_IDENTIFIER).match(value.rstrip(b".,:;)")):
        return False
    # What is left counts as random if it has a digit, a symbol, or a capital inside a word.
    return bool(regex(rb"[0-9!@#$%^&*+]|[a-z][A-Z]").search(value))


def _has_many_oddities(value: bytes) -> bool:
    """Tell whether a run of letters and digits has more odd sequences than a name of its length would."""
    if not value.isalnum() or regex(_SHORT_OR_WORDS).match(value):
        return False
    return len(regex(_ODDITY).findall(value)) >= max(_MIN_ODDITIES, len(value) // _LETTERS_PER_ODDITY)


def is_stand_in(value: bytes) -> bool:
    """Tell whether a value only stands for a secret, as a variable, a template, stars or our placeholder does."""
    return bool(regex(_STAND_IN).match(value[:_JUDGED_LENGTH]))


def is_sentence(value: bytes) -> bool:
    """Tell whether a value reads like prose, such as a label or an error message, rather than a passphrase."""
    return b" " in value and bool(regex(_SENTENCE).search(value))
