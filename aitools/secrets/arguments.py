"""Connection strings and commands are lists of arguments, and their own rules say where a value starts and ends.

`pairs` finds a name that suggests a secret, and asks here for its value. Both forms can be mistaken for code or prose,
so each is first recognised by what stands around the name. Where it is certain, even a word or a phrase is a secret.
"""

import re

from aitools.secrets import names
from aitools.secrets.names import PASSWORD, Hint
from aitools.secrets.search import QUOTED, SINGLE_QUOTED, SearchText, Span, regex

# Both reaches are in bytes, and keep the time linear on a very long line.
_REACH_BEFORE = 300  # The start of the connection string or the command is sought this far before the name.
_REACH_AFTER = 4200  # This leaves room for the longest value that `pairs` reads.

# These patterns read connection strings.

_KEYWORD = rb"(?<![\w.$])[A-Za-z][\w -]{2,40}+="  # "Data Source=" is one. A shorter or dotted one is more likely code.
_AFTER_PAIR = rb"(?:%s|://|jdbc:)[^;]*+; *+(?:[A-Za-z:]++ ){0,3}\Z" % _KEYWORD  # Server=db;Proxy Password
_BEFORE_PAIR = rb"""(?:\{(?:[^}]|\}\})*+\}|(?:"[^"]*+"|'[^']*+')++|[^;]*+); ?%s""" % _KEYWORD
_LONE_VALUE = rb"""(?:\{(?:[^}]|\}\})*+\};?|[^;]*+;)(?:["']|\r?$)"""  # A long string is written a pair to a line.
_STARTS_LINE = rb"\s*+\w++(?: [A-Z]\w++)?=[^=;]*+;"  # Data Source=db;
# Spaces part too many other things, so between them only libpq's own keywords count.
_LIBPQ_KEYWORD = rb"\b(?:host|hostaddr|port|dbname|user|sslmode) ?= ?"
_LIBPQ_WORD = rb"(?:[\\\xf8-\xfc].|\S)*+"  # Inside a string, the masker has put one of these bytes for the backslash.
_AFTER_LIBPQ_PAIR = _LIBPQ_KEYWORD + rb"\S++(?<![,;]) ++\Z"
_BEFORE_LIBPQ_PAIR = rb"(?:'%s'|%s(?<![,;])) ++%s" % (SINGLE_QUOTED, _LIBPQ_WORD, _LIBPQ_KEYWORD)
_QUOTED_SETTING = (
    rb"\{(?!\{.{1,80}\}\}(?![\w;]))(?P<braced>(?:[^}]|\}\})++)\}"  # ODBC and JDBC double a closing brace.
    rb"|(?P<quote>&quot;|&apos;|''(?!'))(.+?)(?P=quote)(?![\w&])"  # Inside XML or SQL, the quotes are escaped.
    rb"""|"((?:[^"]|"")++)"(?!\w)|'(%s)'""" % SINGLE_QUOTED  # ADO.NET doubles a quote.
)
# This matches what a template has in braces: {0}, {self.db_password} or {config["db"]}.
_TEMPLATE_FIELD = rb"\w{1,2}|(?P<name>[A-Za-z_. -]++)|[a-z_][\w.]*+[(\[].*[)\]]"
# A value may hold spaces and XML's entities, but not the keyword of another list, or the edge of a table's cell.
_UP_TO_SEPARATOR = rb"(?>&(?:amp|lt|gt);|(?![ ,|]%s| \| )[^\t])*?(?= *+%%s++(?:[\w .-]{1,40}+=|\s|\Z))" % _KEYWORD
_END_IN_TEXT = rb"[,:] |\t|  | (?:[#|>]++ |&& |--?\w|[\w.]++=)"  # The rest of a log's line or a command starts so.

# These patterns read commands.

_SET_VERBS = frozenset([b"set", b"setx", b"setenv"])
_COMMON_VERBS = frozenset([b"config", b"define", b"put", b"write", b"modify"])  # Remarks often have these too.
_ADD_VERBS = frozenset([b"add", b"create", b"update"])  # After these, only an option such as --value gives a value.
_VERBS = _SET_VERBS | _COMMON_VERBS | _ADD_VERBS
_VERB = rb"(?P<verb>%s)(?:-[a-z]++)?" % b"|".join(sorted(_VERBS, reverse=True))  # set  Set-Variable  put-parameter
_GAP = rb"(?:[ \t]|[\\`^]\r?\n)++"  # A command may continue on the next line.
_SETTER = (
    rb"""(?i)(?s:.*)(?<![^\s"'`(:;#])%s""" % _VERB  # After the last verb before a name
    + rb"(?=(?P<between>(?:%s|\()(?:[^\s;|&`]++%s){0,12}?" % (_GAP, _GAP)  # may come other arguments,
    + rb"""(?P<quote>["']?)(?:[^\s"']*[/:\\=$])?)\Z)"""  # and then the start of the name, such as /prod/db/.
)
_SECRET_STORE = rb"(?i)(?:[a-z]++-)?secrets? %s|[a-z]++-secret(?:-value)?" % _VERB  # gh secret set  aws create-secret
_WORD = rb"""(?:"(%s)"|'(%s)'|(?P<bare>(?![(\[#=])(?:\\ |[^\s"'`;|&<>])++))""" % (QUOTED, SINGLE_QUOTED)
_OTHER_ARGUMENT = _GAP + rb"""(?!secrets? )(?:"%s"|'[^'\n]*+'|[^\s"'`;|&<>\\]|\\\S)++""" % QUOTED
_OPTION = rb"(?:--?[A-Za-z][\w=-]*+|--|/[A-Za-z])(?!\S)"
_VALUE_OPTION = rb"(?:(?i:--?(?:[a-z]++-)?(?:value|body|string)|/d)[= ]|-b|<<<)"
_VALUE_OF_OPTION = rb"(?:%s){0,16}?%s%s *+(?!%s)%s" % (_OTHER_ARGUMENT, _GAP, _VALUE_OPTION, _OPTION, _WORD)
_COMMAND_END = rb"""(?:[`"']|[ \t]*+(?:[\r\n;|&>#\\]|\Z|2>|%s))""" % _OPTION
# A value without quotes is the command's last argument. If more words follow, the line is more likely a sentence.
_NEXT_VALUE = rb"(?: --(?:secret)?)?%s(?!%s)%s(?(bare)(?=%s))" % (_GAP, _OPTION, _WORD, _COMMAND_END)
_NEXT_PAIR = rb"(?:%s){0,8}?%s\w++=%s" % (_OTHER_ARGUMENT, _GAP, _WORD)
_PROSE = rb"(?i)(?<!\S)(?:the|an?|to|your?|we|must|should|can|not|please|for|of|is|with|and|or) [^;|&`$:]*+\Z"
_LETTERS_ONLY = bytes(byte if chr(byte).isalpha() else 32 for byte in range(256))


def in_connection_string(text: SearchText, name_span: Span, hint: Hint) -> list[Span]:
    """Find the secret in `name=value`, if that is one of the pairs of a connection string."""
    data, (name_start, name_end) = text.data, name_span
    name = data[name_start:name_end]
    if not (sign := regex(rb" = ?|=(?!=)").match(data, name_end)):
        return []
    start, (line_start, line_end) = sign.end(), text.line(name_start)
    before = data[max(line_start, name_start - _REACH_BEFORE) : name_start]
    rest = data[start : min(line_end, start + _REACH_AFTER)]
    separator = _separator_before(before, name) or _separator_after(before, name, rest)
    if not separator or (separator == b";" and name.islower() and sign[0] == b" = "):
        return []  # Statements are written so too: user = a; password = b;
    first, last = _extent_of_value(text, start, before, rest, separator)
    span = text.confined(name_start, (start + first, start + last)) if text.separator else (start + first, start + last)
    hint = PASSWORD if name == b"PWD" else hint  # Elsewhere, it is the working directory.
    return [span] if names.is_secret(data[slice(*span)], hint, may_be_prose=False) else []


def _separator_before(before: bytes, name: bytes) -> bytes | None:
    """Return the sign that parts a name from an earlier pair of a connection string, if it follows one."""
    last = before[-1:]
    if last in (b"?", b"&") or before.endswith(b"&amp;"):
        return b"&" if b"jdbc:" in before else None  # Only a driver takes a URL that is not encoded.
    if last == b",":
        return b"," if regex(rb"(?::[0-9]++|jdbc:[^\s,]*+),(?:\S*,)?\Z").search(before) else None  # Redis, Teradata
    is_variable = last == b" " and name.isupper() and name not in (b"PWD", b"PASSWORD")  # A=1; PGPASSWORD=... psql
    if is_variable or b"." in name:
        return None
    if b";" in before and regex(_AFTER_PAIR).search(before):
        return b";"
    return b" " if b"=" in before and regex(_AFTER_LIBPQ_PAIR).search(before) else None


def _separator_after(before: bytes, name: bytes, rest: bytes) -> bytes | None:
    """Return the sign that parts a value from the next pair, if its name is the first of a connection string."""
    if not name.isalpha() or before.endswith((b"?", b"&")):
        return None
    if regex(_BEFORE_LIBPQ_PAIR).match(rest):
        return b" "
    is_keyword = name.istitle() or name == b"PWD"  # Code seldom spells a variable so, and less evidence will do.
    return b";" if regex(_BEFORE_PAIR).match(rest) or (is_keyword and regex(_LONE_VALUE).match(rest)) else None


def _extent_of_value(text: SearchText, start: int, before: bytes, rest: bytes, separator: bytes) -> Span:
    """Return the part of `rest` that is the value, without its quotes. `rest` starts at `start`."""
    length = _length_in_string(text, before, start, rest)
    rest = rest.rstrip() if length is None else rest[:length]
    if (quoted := regex(_QUOTED_SETTING).match(rest)) and (separator == b";" or not quoted["braced"]):
        return (0, 0) if _is_template_field(quoted["braced"]) else quoted.span(quoted.lastindex or 0)
    is_whole = length is not None or bool(regex(_STARTS_LINE).match(before))
    return 0, _length_of_bare(text, start, rest, separator, is_whole=is_whole)


def _length_in_string(text: SearchText, before: bytes, start: int, rest: bytes) -> int | None:
    """Return how much of `rest` is inside the string or XML element that is open at `start`, or None if none is."""
    if around := text.string(start - 1):
        return around[1] - start
    if not (opener := regex(rb"(?<!\w)['`](?:\w(?:[^'`]|'')*+)?\Z|(?P<tag>>)[^<>]*+\Z").search(before)):
        return None
    closer = regex(rb"</|\]\]>" if opener["tag"] else rb"(?<![\\'])['`](?![\w'])|(?<='')'(?!')").search(rest)
    return closer.start() if closer else None


def _is_template_field(braced: bytes | None) -> bool:
    """Tell whether braces hold a template's field. A word in them is one only if it is the name of a secret."""
    field = regex(_TEMPLATE_FIELD).fullmatch(braced or b"")
    return bool(field and (not field["name"] or names.hint_of(field["name"])))


def _length_of_bare(text: SearchText, start: int, rest: bytes, separator: bytes, *, is_whole: bool) -> int:
    """Return how much of `rest`, which starts at `start`, is a value without quotes.

    With `is_whole`, the connection string fills its line or its quotes, so no other text follows the last value.
    """
    if separator == b" ":
        if word := regex(rb"(%s)( ++\w++ ?=)?" % _LIBPQ_WORD).match(rest):
            rest = word[1] if word[2] else word[1].rstrip(b",;)]}")  # After the last pair, these belong to the text.
    elif value := regex(_UP_TO_SEPARATOR % separator).match(rest):
        return value.end()
    elif not is_whole:
        rest = regex(_END_IN_TEXT).split(rest, maxsplit=1)[0]
    return text.confined(start, (start, start + len(rest.rstrip())))[1] - start


def in_command(text: SearchText, name_span: Span, hint: Hint) -> list[Span]:
    """Find the secret in a command that sets a name, as in `set -gx NAME value` or `put --name NAME --value value`."""
    data, (start, end) = text.data, name_span
    if b"secret" in data[start:end].lower() and (store := regex(_SECRET_STORE).match(data, start)):
        return _in_secret_store(text, store)
    first = max(0, start - _REACH_BEFORE)
    earlier_lines, _, before = data[first:start].rpartition(b"\n")
    is_continued = earlier_lines.rstrip(b"\r").endswith((b"\\", b"`", b"^"))
    if not is_continued and _VERBS.isdisjoint(before.lower().translate(_LETTERS_ONLY).split()):
        return []  # This shortcut spares the lines of a log a slow search.
    if not (setter := regex(_SETTER).match(data, first, start)):
        return []
    if value := regex(_VALUE_OF_OPTION).match(data, setter.end(), end + _REACH_AFTER):
        return _if_secret(text, value, hint)
    value = regex(setter["quote"] + _NEXT_VALUE).match(data, end, end + _REACH_AFTER)
    if not value or _is_remark(before, setter, data[start:end], value["bare"]):
        return []
    return _if_secret(text, value, hint, data[start:end])


def _is_remark(before: bytes, setter: re.Match[bytes], name: bytes, bare: bytes | None) -> bool:
    """Tell whether a verb, a name and a value could as well be a remark, such as "set password expiry"."""
    verb = setter["verb"].lower()
    if verb in _ADD_VERBS or regex(_PROSE).search(before):
        return True
    if verb == b"define":
        return bool(bare) or not name.isupper()  # Other macros stand for numbers and names.
    if not bare or regex(rb"[./]| -").search(setter["between"] + name):
        return False  # A remark has no quotes, options or qualified names.
    if verb in _COMMON_VERBS or regex(rb"[a-z]++[.,:]").fullmatch(bare):
        return True
    is_plain_word = name.isalpha() and name[1:].islower()
    is_comment = regex(rb"[#*:A-Z]|//").search(before)
    return is_plain_word and bool(is_comment or not names.hint_of(name + b"_" + bare))


def _in_secret_store(text: SearchText, store: re.Match[bytes]) -> list[Span]:
    """Find the values that a command gives to a store of secrets. They are secret whatever their names are."""
    data, end, limit = text.data, store.end(), store.end() + _REACH_AFTER
    if value := regex(_VALUE_OF_OPTION).match(data, end, limit):
        return _if_secret(text, value, PASSWORD)
    if store["verb"] != b"set":
        return []  # After "create" or "put", the last argument is more often a file.
    spans = []
    while pair := regex(_NEXT_PAIR).match(data, end, limit):
        spans += _if_secret(text, pair, PASSWORD)
        end = pair.end()
    value = regex(rb"(?! [a-z]++ | -)" + _OTHER_ARGUMENT + _NEXT_VALUE).match(data, end, limit)  # not "set by admins"
    return spans or (_if_secret(text, value, PASSWORD) if value else [])


def _if_secret(text: SearchText, word: re.Match[bytes], hint: Hint, name: bytes = b"") -> list[Span]:
    """Return the span of the argument that ends `word` if it is a secret, and otherwise nothing."""
    span = text.confined(word.start(), word.span(word.lastindex or 0))
    return [span] if names.is_secret_under(name, text.data[slice(*span)], hint, may_be_prose=False) else []
