"""A name that suggests a secret gives away the value beside it, as in `DB_PASSWORD=...`.

`_at_name` runs wherever a secret word occurs. It reads the whole name, asks `names` for its hint, and works out from
the syntax where the value is: after a sign (`_assigned`), or in some other form (`_unassigned`). Connection strings and
commands are left to `arguments`. `names` then judges that value. A value without quotes must pass one more test,
`_is_literal`, because in source code it is more often a variable or a call than a password.

Throughout, `lead` is what precedes the name on its line. Where the syntax leaves doubt that the value belongs to the
name, the hint is lowered to LIKELY, so that the value must look random.
"""

import re
from collections.abc import Iterable, Iterator

from aitools.secrets import arguments, names
from aitools.secrets.names import ANCHORS, FAINT, KEY, LIKELY, NONE, PASSWORD, Hint, hint_of
from aitools.secrets.patterns import Rule
from aitools.secrets.search import QUOTED, SINGLE_QUOTED, SearchText, Span, regex

# Each search around an anchor is bounded, so that the time stays linear on a very long line. These are in bytes.
_REACH_BEFORE = 64  # The start of the name, and its lead, are sought this far before the anchor.
_REACH_AFTER = 48  # The end of the name is sought this far after the anchor.
_BARE_REACH = 200  # This much of a bare value, and of the line after it, decides whether it is code.
_RECORD_REACH = 400  # A record's `value` is sought this far before the field that names it.
_ALIAS_REACH = 1 << 16  # An anchor is sought this far before its alias.
_MEMBERS_REACH = 2000  # This much is read of a list or object under a secret name.

_MAX_NESTING = 2  # Deeper brackets under a secret name are more likely a schema or code.
_MAX_SENSITIVE_NESTING = 7  # A value that is known to be secret as a whole is read deeper.
_CODE_INDENT = b" " * 8  # An assignment that is indented so far is in a program, and not in a settings file.

_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
# These say more as a shell's variables than they do as a column's name or a test's verdict.
_VARIABLES = {b"PASS": KEY, b"SECRET": KEY, b"TOKEN": KEY, b"KEY": FAINT}
_WEAK_NAMES = frozenset(name.lower() for name in _VARIABLES)
_PUBLIC_FIELDS = (b"id", b"name", b"version", b"type", b"arn", b"$ref", b"pattern")  # These only describe a secret.

# These patterns match what follows a name. Their last group is the value.

_STRING = rb"""(?:"(?P<double>%s)"|'(?P<single>%s)')""" % (QUOTED, SINGLE_QUOTED)
_VALUE = rb"""(?:[bru@]?%s|`(?P<ticked>[^`\s]{1,256})`|(?P<bare>(?:[^\s"'`]|'(?=\w)){1,4096}+))""" % _STRING
_ASSIGNMENT = (
    rb"""(?P<quote>["'\]*`]{0,2}+)"""  # what closes the name, as in env["KEY"] or **Password**
    rb"(?:: ?(?:str|string|String|&str)(?= ?=))?"  # a type annotation
    rb"(?P<sign>[ \t]{0,40}+(?:[:?]=|=>|=(?![=~])|:(?!:))(?:\*\*(?=\s))?+[ \t]{0,40}+)"  # = : := ?= => but not == =~ ::
    rb"(?:(?<= )(?:&[\w.-]++|!![a-z]++) ++){0,2}"  # YAML's anchor and tag
    rb"(?:string (?='))?"  # the type, as Xdebug prints it
    rb"""(?:%s|(?P<opened>"{3}|'{3}))""" % _VALUE
)
_TRIPLE_QUOTED = (
    rb"""[bru]?("{3}|'{3})(?:(.{1,4096}?)\1"""  # It closes on the same line,
    rb"""|\\?((?:\r?\n *+[^\s"'\[][^\s"']{0,512}+){1,100}+)"""  # or else it has lines of one word each,
    rb"(?=\s{0,80}+(?:\1|\Z)))"  # which may run on into the next block.
)
_PHP_DUMP = (
    rb'"(?::"?[\w\\]++"?){0,2}\]=>(?:\s{1,80}string\([0-9]++\) "(.{1,4096})")?'  # ["password"]=> string(3) "..."
    rb"|(?::[\w\\]++){0,2}\] => (?!Array\b|\S++ Object\b)(\S{1,4096}+)(?=\r?\n|\Z)"  # [password] => ...
)
_URL_ENCODED = (
    rb"(?i)(?:%22(?::|%3A)|%3D)(?:\+|%20)?%22((?:%5C%(?:22|5C)|(?!%22)[\w.~%+*!$@-]){1,1024}+)%22"  # "password": "..."
    rb"|%3D((?:(?!%2[026]|%3B|%0[AD])[\w.~%*!$@-]){1,1024}+)"  # password=...
    rb"|%253D((?:(?!%2[06]|%252[06])[\w.~%*!$@-]){1,1024}+)"  # the same, for a URL inside a URL
)
_JSON_MEMBER = rb'": ?"(%s)"' % QUOTED
_XML_ELEMENT = rb"""(?:["']| [\w ="':./#-]{1,200})?>(?:<!\[CDATA\[)?([^<>\n]{1,512}?)(?:\]\]>)?</"""
_NEXT_XML_ELEMENT = rb"</\w++>\s{0,80}<(?:value|string)>([^<>\n]{1,512})</"  # <key>password</key> <string>...
_ON_NEXT_LINE = rb'"?:\r?\n ++(?P<field>value: *+)?%s(?<!:),?\r?(?:\n|\Z)' % _VALUE
# This matches the value in setPassword("..."), set("password", "...") and set("password", "...", scope).
_CALL_ARGUMENT = rb"""(?:["'], ?|\()%s ?(?:, ?["']?[\w.]++["']?)?\)""" % _STRING
# An option's value follows after a space, or is the next item in a list of JSON or YAML.
_OPTION_VALUE = rb"""(?:(?P<listed>["'],\s{0,80}+(?=["'])|["']?\r?\n *+- )| )(?!["']?-)""" + _VALUE
# This matches "password ...", "password is ...", "PASSWORD || ...", Cisco's "password 7 ..." and "password,...".
_SPACED = rb"(?P<sign>[ \t]{1,40}+(?:is:? |\|\|? ++|\?\? |[0-9] )?|[,;|])(?!-)" + _VALUE
_CELLS = (
    rb" *+([,;\t]|(?<= )\|(?= )|\|(?! ))(?!\|).{1,4096}+"  # This is the rest of a row, from its first separator on.
)
_REST_OF_VALUE = rb"""["'`]\S*|(?: \w[\w!?.]*)+"""  # `env` and YAML leave quotes and spaces in a value as they are.

# This is a line of nsswitch.conf, where passwd is a database and its value lists where to look accounts up.
_NAME_SERVICES = (
    rb"(?m)(?=.{0,80}\b(?:files|compat|systemd|sss|ldap|winbind)\b)"
    rb":(?:[ \t]++(?:[a-z0-9_]++|\[[!\w=]++\])){1,8}+ *+(?:#|\r?$)"
)

# These patterns read a line such as "Your password for the console is:", and the value that stands alone below it.

_LINE_PREFIX = rb"(?:[\w.-]{1,64}+ ++\||[0-9-]{10}T\S++|[#>](?=\s))?[ \t]*+"  # Logs, comments and mail have these.
# This shortcut rules out most lines by how they end, and spares a plain send the time to compile `_ANNOUNCED`.
_MAY_ANNOUNCE = rb"(?m).{0,170}+(?:(?:(?<=[:*\s])|(?<= is))\n|\n\s{0,80}+\S{1,512}+\r?$)"
_ANNOUNCED = (
    rb"(?m)(?:(?P<stated>(?: (?:for|of) .{1,160}?)? is:?)"  # After the name comes " for ann is:",
    rb"|(?P<label>:)|.{0,160}?(?::| is|(?P<unmarked>)))[*_ \t]*+\r?\n"  # or a colon, or any other words.
    rb"(?:%s(?:```\w*+|[-=*]{3,80}+)?[ \t]*+\r?\n){0,3}+"  # Blank lines, a fence or a rule may come between.
    rb"""%s(?P<quote>[`"']?)(?P<value>\S.{0,512}?)(?<!\s)(?P=quote)(?(unmarked)|,?)[ \t]*+\r?$"""
) % (_LINE_PREFIX, _LINE_PREFIX)
# These lines are no values: several words, a label, code, an option, or a shell's prompt.
_OTHER_LINE = rb".*\s|[\w.-]++[:,;]$|[a-z_.]{3,}+[=(]|[A-Z_]{3,}+=.|\\?-\\?-|\w++@.*[$#]$"
_LABEL_LEAD = rb"(?!.*(?i:enter|type) )\W*+[A-Z][\w' -]*+"  # "Initial root " is one, but "Enter " leads a prompt.
_OPENS_CODE_BLOCK = rb"\s*+(?:(?:el)?if|while|for|with|case|class|def|except) "

# These patterns read a record such as {"name": "DB_PASSWORD", "value": "..."}.

_NAME_FIELD = rb"""(?i)(?:name|key|variable|type|id)["']? ?[:=> ][ \t]*+["']?[\w/:. -]{0,100}\Z"""
_VALUE_FIELD = rb"""(?i:(?<![\w-])(?:parameter|option|secret)?value["']? *+[:=]|\bdefault *+=) *+"""
_SAME_RECORD = rb"""(?:(?!\n[ +]*+-[ -]|\n\r?\n|\bname["']?:)[^{}<>]){0,300}?"""
_LATER_VALUE_FIELD = rb"""["']?(?: \{)?""" + _SAME_RECORD + _VALUE_FIELD
_EARLIER_VALUE_FIELD = rb"""(?:[{<]|- (?=value))[^{}<>]{0,200}?%s(?=(?:(?!\n *+- )[^{}<>])*+\Z)""" % _VALUE_FIELD
_YAML_VALUE = _STRING + rb"|(?P<bare>[^\s,}](?:(?! #|, |\})[^\r\n]){0,512})"
_ANCHORED = rb" ++(?:!![a-z]++ ++)?(?![|>{\[#])(?:%s)" % _YAML_VALUE

# These patterns match a bare value that is code, and no literal.

_TYPE_OR_KEYWORD = rb"""(?ix)
      (?-i: (?: [\w.]*(?:Private|Signing|Api)Key(?:Types)? | Secret(?:Str|Bytes) ) ,?$ )    # rsa.RSAPrivateKey
    | (?: none|null|nil|true|false|undefined|str|string|bytes|int|bool|any|await|new|value|key|text|data
        | requires|options?|flag|for|to|is|and|or ) \W*$
"""
_EXPRESSION = rb"""(?ix)
      [(\[{] [\w.,:()\[\]{}$-]*$                                    # (user,key)
    | [!&*] [a-z_-]*$ | [|>] [-+0-9]*$                              # YAML's !vault  &anchor  *alias  |-
    | [a-z_][\w.:>-]* [(\[<] (?: .*[)\]>][,;:]?$ | [a-z_.=(\[]*,?$ )    # getpass()  row[2]  Option<String>
    | [a-z_]+[0-9]{0,3} (?:\[\w+\])? [._][\w.]*\(                   # base64.b64decode(
    | [a-z_]+ [(\[] (?:[\w.]+[(\[])* (?:'|$) | _[a-z]+\(            # str(env['  _read(
    | [a-z_]+ (?:(?:\.|->|::)[a-z_]+)+ [,;)}\]]*$                   # config.secret
    | [a-z_]+ [,;:)}\]]+$                                           # secret,  as an item in a list
    | [a-z_]* (?:_pass|_key|_token|_secret|pw|pwd|passphrase) [a-z_]*$  # db_password, a variable
"""
_CODE_AFTER_VARIABLE = rb"(?i)(?:true|false|none|null)\b|os\.|[a-z_.]+[(\[]$"
_JSON_SCALAR = rb"(?:-?[0-9][0-9.eE+-]*+|true|false|null)(?:[,}\]]|$)"


def _at_name(text: SearchText, start: int, end: int) -> Iterable[Span]:
    """Find the secrets that belong to the name around an anchor."""
    data = text.data
    head = data[start - _REACH_BEFORE if start > _REACH_BEFORE else 0 : start]
    lead = head.rstrip(_NAME_BYTES)
    rest = data[end : end + _REACH_AFTER]
    start, end = start - len(head) + len(lead), end + len(rest) - len(rest.lstrip(_NAME_BYTES))
    name = data[start:end]
    if data[end : end + 1] == b"%" and (encoded := regex(_URL_ENCODED).match(data, end)):
        return _url_encoded(name, lead, encoded)
    hint = hint_of(name)
    if hint < KEY and name.lower() in _WEAK_NAMES:
        hint = _hint_of_weak_name(name, lead, data[end : end + 1])
    if not hint:
        return ()
    if lead.endswith((b' ["', b" [")) and (dumped := regex(_PHP_DUMP).match(data, end)):
        return _if_secret(text, start, dumped, hint) if dumped.lastindex else ()  # It may be in the next block.
    if lead[-1:] == b'"' and (member := regex(_JSON_MEMBER).match(data, end)):  # This is by far the commonest form.
        # A label has a capital, and people do use this very word as their password.
        is_secret = names.is_secret_under(name, member[1], hint) or name == member[1] == b"password"
        return [member.span(1)] if is_secret else ()
    if spans := arguments.in_connection_string(text, (start, end), hint):
        return spans
    lead = lead.rpartition(b"\n")[2]
    if lead.endswith((b": &", b"- &")):  # The name is that of an anchor in YAML.
        return _if_secret(text, start, regex(_ANCHORED).match(data, end), hint)
    if match := regex(_ASSIGNMENT).match(data, end):
        return _assigned(text, (start, end), lead, match, hint)
    return _unassigned(text, (start, end), lead, hint)


def _hint_of_weak_name(name: bytes, lead: bytes, follower: bytes) -> Hint:
    """Return the hint of a name such as "key", which says more as a variable (`KEY=`) or after a word (`API Key`)."""
    hint = _VARIABLES[name] if name in _VARIABLES and follower == b"=" else hint_of(name)
    if hint < KEY and lead.endswith(b" ") and name.lower() != b"pass":  # After a word, "pass" is more often the verb.
        previous_word = lead[len(lead[:-1].rstrip(_NAME_BYTES)) :]
        return max(hint, hint_of(previous_word + name.lower()))
    return hint


def _if_secret(text: SearchText, anchor: int, match: re.Match[bytes] | None, hint: Hint) -> list[Span]:
    """Return the span of the value in the last group of `match` if it is a secret, and otherwise nothing."""
    if not match:
        return []
    start, end = text.confined(anchor, match.span(match.lastindex or 0))
    return [(start, end)] if names.is_secret(text.data[start:end], hint) else []


def _url_encoded(name: bytes, lead: bytes, match: re.Match[bytes]) -> list[Span]:
    """Find the secret in `password%3D...`, or in JSON that is encoded in a URL."""
    from urllib.parse import unquote_to_bytes

    if lead.endswith(b"%"):  # The name starts with the digits of an escape, such as %26 or %2526.
        name = regex(rb"^(?:25)?..").sub(b"", name)
    value = unquote_to_bytes(match[match.lastindex or 0].replace(b"+", b" "))
    return [match.span(match.lastindex or 0)] if names.is_secret_under(name, value, hint_of(name)) else []


def _assigned(text: SearchText, name_span: Span, lead: bytes, match: re.Match[bytes], hint: Hint) -> Iterable[Span]:
    """Find the secrets after a sign, as in `NAME=value` and `name: "value"`. `match` is that of `_ASSIGNMENT`."""
    sign, bare = match["sign"], match["bare"]
    if lead.endswith(b", ") and sign == b" = " and (spans := _unpacked(text, name_span, lead, hint)) is not None:
        return spans
    if triple := regex(_TRIPLE_QUOTED).match(text.data, match.end("sign")):
        return _triple_quoted(text, name_span[0], triple, hint)
    if match.lastgroup != "bare":
        return _quoted(text, name_span, match, hint)
    if sign == b": " and regex(rb"\*[\w.-]++$").match(bare) and (spans := _aliased(text, match, hint)):
        return spans
    if regex(rb"[\[{]++$").match(bare) and not bare.startswith(b"{{"):
        return _members(text, match.start("bare"), hint)
    if b":" in sign and _is_no_setting(text.data, name_span, lead, sign):
        return ()
    if match["quote"] == b'"' and regex(_JSON_SCALAR).match(bare):
        return ()  # A placeholder for a number or a constant would not be valid JSON.
    return _bare(text, name_span, lead, match, hint)


def _aliased(text: SearchText, match: re.Match[bytes], hint: Hint) -> list[Span]:
    """Find the secret that an alias in YAML stands for, if its anchor is near."""
    anchor = b" &" + match["bare"][1:]
    start = text.data.rfind(anchor + b" ", max(0, match.start() - _ALIAS_REACH), match.start())
    return _if_secret(text, start, regex(_ANCHORED).match(text.data, start + len(anchor)), hint) if start >= 0 else []


def _is_no_setting(data: bytes, name_span: Span, lead: bytes, sign: bytes) -> bool:
    """Tell whether a name before a colon is a file's in grep's output, part of an ARN, or a system database's."""
    if lead.endswith(b"/"):
        return sign != b": "
    if lead.endswith(b":"):
        return bool(regex(rb"\barn:\S*\Z").search(lead))
    return data[slice(*name_span)] == b"passwd" and bool(regex(_NAME_SERVICES).match(data, name_span[1]))


def _triple_quoted(text: SearchText, anchor: int, triple: re.Match[bytes], hint: Hint) -> list[Span]:
    """Find the secrets between triple quotes, judging each line by itself."""
    lines = regex(rb"\S.*+" if triple[2] else rb"\S++").finditer(text.data, *triple.span(triple.lastindex or 0))
    return [span for line in lines for span in _if_secret(text, anchor, line, hint)]


def _quoted(text: SearchText, name_span: Span, match: re.Match[bytes], hint: Hint) -> list[Span]:
    """Find the secret in an assigned string, and in the new one if a Terraform plan shows `"old" -> "new"`."""
    name_start, name_end = name_span
    start, end = text.confined(name_start, match.span(str(match.lastgroup)))
    if not names.is_secret_under(text.data[name_start:name_end], text.data[start:end], hint):
        return []
    changed = regex(rb" -> " + _STRING).match(text.data, match.end())
    return [(start, end), *_if_secret(text, name_start, changed, hint)]


def _bare(text: SearchText, name_span: Span, lead: bytes, match: re.Match[bytes], hint: Hint) -> Iterable[Span]:
    """Find the secret in an assigned value that has no quotes, which takes working out where it ends."""
    data, name, sign, value = text.data, text.data[name_span[0] : name_span[1]], match["sign"], match["bare"]
    starts_line = not lead.strip(b" \t-+#<>").removeprefix(b"export")
    rest = data[match.end() : match.end() + _BARE_REACH].partition(b"\n")[0].partition(b" #")[0].rstrip()
    if words := _rest_of_argument(lead, name, rest):
        value, rest = value + words, b""
    elif not starts_line:
        value = _cut_at_separator(name, sign, value)
    elif hint >= KEY and rest and _runs_to_line_end(lead, sign, value, rest):
        value, rest = value + rest, b""
    start, end = match.start("bare"), match.start("bare") + len(value)
    if not starts_line or text.separator:
        start, end = text.confined(name_span[0], (start, end))
    value = data[start:end]
    if not names.is_secret_under(name, value, hint) or regex(rb"[\[{(][\w.]*+[,\]})]?$").match(value):
        return ()
    is_setting = starts_line and not rest and not (b"=" in sign and lead.startswith(_CODE_INDENT))
    is_literal = _is_literal(name, sign, value[:_BARE_REACH], rest, is_at_margin=not lead, is_setting=is_setting)
    return [(start, end)] if is_literal else ()


def _rest_of_argument(lead: bytes, name: bytes, rest: bytes) -> bytes:
    """Return the further words of a value that is quoted together with its name, as in `-e "NAME=two words"`."""
    if not lead.endswith((b' "', b" '")) or not name.isupper() or lead[:-1].endswith(b"-c "):
        return b""  # A shell's -c takes a whole command.
    words = regex(rb"(?: [^\s\"'=-][^\s\"'=]*+)++(?=%s)" % lead[-1:]).match(rest)
    return words[0] if words else b""


def _runs_to_line_end(lead: bytes, sign: bytes, value: bytes, rest: bytes) -> bool:
    """Tell whether the `rest` of the line belongs to the value, as it does in YAML, INI and the output of `env`."""
    if not regex(_REST_OF_VALUE).fullmatch(rest):
        return False
    if sign == b"=":
        return not lead
    is_ini_setting = sign.strip() == b"=" and not lead and not regex(_TYPE_OR_KEYWORD).match(value)
    return (is_ini_setting or sign.rstrip() == b":") and not names.is_sentence(value + rest)


def _cut_at_separator(name: bytes, sign: bytes, value: bytes) -> bytes:
    """Shorten a value that stands among other things on its line, as in a query string or a connection string."""
    value = regex(rb"[&;,](?=[\w .-]{1,40}=|$)|\\n|</").split(value, maxsplit=1)[0]
    if sign == b"=" and not name.isupper() and not names.looks_random(value.rstrip(b")]}")):
        return value  # The bracket in `connect(password=secret)` stays, so that `_is_literal` sees it as code.
    for opener, closer in (b"()", b"[]", b"{}"):
        if opener not in value:  # Then a closing bracket belongs to the text around the value.
            value = value.rstrip(bytes([closer]))
    return value


def _is_literal(name: bytes, sign: bytes, value: bytes, rest: bytes, *, is_at_margin: bool, is_setting: bool) -> bool:
    """Tell whether a bare value is a literal, as in a shell or a settings file, and not an expression in a program.

    `rest` follows the value on its line. With `is_setting`, the name and the value have the line to themselves.
    """
    if sign == b"=" and (name.startswith(b"-") or name.isupper() or is_at_margin):  # It is an option or a variable.
        return not regex(_CODE_AFTER_VARIABLE).match(value)
    is_passed_on = value.lower().rpartition(b".")[2] == name.lower().rpartition(b".")[2]  # self.key = args.key
    if is_passed_on or regex(_TYPE_OR_KEYWORD).match(value):
        return False
    is_attribute = name.startswith((b"self.", b"this."))
    if is_setting and sign == b": " and regex(rb"[\w. -]+").fullmatch(value):  # In YAML, even a.b_c is a literal.
        return not is_attribute
    if regex(_EXPRESSION).match(value):
        return False
    if sign == b"=" and not rest.startswith((b",", b")")):  # It is not a keyword argument of a call.
        return True
    return names.looks_random(value) or (is_setting and not is_attribute)


def _unassigned(text: SearchText, name_span: Span, lead: bytes, hint: Hint) -> Iterable[Span]:
    """Find the secrets that belong to a name with no sign and value after it."""
    data, (start, end) = text.data, name_span
    name, follower = data[start:end], data[end : end + 1]
    if _is_option(name, lead):
        return _option_value(text, name_span, hint)
    if follower in b" \t\r\n\"'" and (spans := arguments.in_command(text, name_span, _VARIABLES.get(name, hint))):
        return spans
    if lead.endswith((b"<", b":", b'="')) and (element := regex(_XML_ELEMENT).match(data, end)):
        return [element.span(1)] if names.is_secret_under(name, element[1], hint) else ()
    if follower in b"\"'<\r\n," and regex(_NAME_FIELD).search(lead):
        return _value_field(text, start, end, hint)
    if follower in b"\"'" or (follower == b"(" and hint >= KEY):
        spans = _call_argument(text, name_span, lead, hint)
    elif data.startswith(b", ", end):
        spans = _unpacked(text, name_span, lead, hint) or []
    else:
        spans = _spaced(text, name_span, lead, hint)
    return spans or _below(text, name_span, lead, hint)


def _is_option(name: bytes, lead: bytes) -> bool:
    """Tell whether a name is a command's option. One dash is not enough, since it also joins words."""
    if not name.startswith(b"-"):
        return False
    return name.startswith(b"--") or name.endswith(b"pass") or bool(regex(rb"""(?:^|["']|\S )\Z""").search(lead))


def _option_value(text: SearchText, name_span: Span, hint: Hint) -> list[Span]:
    """Find the secret in `--password value`, on a command line or in a list of arguments."""
    match = regex(_OPTION_VALUE).match(text.data, name_span[1])
    if match and (value := match["bare"]) and not match["listed"]:
        is_help = regex(rb"[A-Z_]+\W*$").match(value)  # Help text names a value in capitals.
        if is_help or regex(_TYPE_OR_KEYWORD).match(value) or regex(_EXPRESSION).match(value):
            return []
    return _if_secret(text, name_span[0], match, hint)


def _below(text: SearchText, name_span: Span, lead: bytes, hint: Hint) -> list[Span]:
    """Find the secret that stands alone below its name, as in YAML or after "Your password is:"."""
    data, (start, end) = text.data, name_span
    if not regex(_MAY_ANNOUNCE).match(data, end):
        return []
    starts_line = not lead.strip(b' "*')
    if starts_line and (match := regex(_ON_NEXT_LINE).match(data, end)) and (match["field"] or not match["bare"]):
        return _if_secret(text, start, match, hint)
    if not (match := regex(_ANNOUNCED).match(data, end)) or regex(_OPENS_CODE_BLOCK).match(lead):
        return []
    is_label = bool(match["label"]) and (starts_line or bool(regex(_LABEL_LEAD).fullmatch(lead)))
    return _if_secret(text, start, match, _hint_of_announcement(match, hint, is_label=is_label))


def _hint_of_announcement(match: re.Match[bytes], hint: Hint, *, is_label: bool) -> Hint:
    """Return the hint for the value in a match of `_ANNOUNCED`. A label is a line such as "New password:"."""
    value = match["value"]
    is_wrapped_sentence = not regex(rb".*:").match(match[0]) and regex(rb"[a-z]++[.,]$|.*\s").match(value)
    if match["stated"] and not is_wrapped_sentence:
        return hint
    if regex(_OTHER_LINE).match(value):
        return NONE
    if is_label and value[:1].isalnum():  # Markup starts with a sign.
        return hint
    # Any word may follow a prompt or a heading, so there the value must look random, and not by its signs alone.
    if match["unmarked"] is None:
        return min(hint, LIKELY) if regex(rb"[0-9]|[a-z][A-Z]").search(value) else NONE
    return FAINT if hint >= KEY and regex(rb"(?=.*[0-9])[\w!#$%&*+=@^-]++").fullmatch(value) else NONE


def _call_argument(text: SearchText, name_span: Span, lead: bytes, hint: Hint) -> list[Span]:
    """Find the secret in `define("PASSWORD", "...")` or `setPassword("...")`. In other calls, it must look random."""
    start, end = name_span
    follows_setter = regex(rb"""(?i)(?:define|[.:]set\w*|\.put|env|environ\.get)\( ?["']\Z""").search(lead)
    is_sure = follows_setter or text.data[start:end].rpartition(b".")[2].startswith(b"set")
    return _if_secret(text, start, regex(_CALL_ARGUMENT).match(text.data, end), hint if is_sure else min(hint, LIKELY))


def _spaced(text: SearchText, name_span: Span, lead: bytes, hint: Hint) -> list[Span]:
    """Find the secret in `name value`. Prose has the same form, so the value must have a digit and look random."""
    if hint >= KEY and not lead.strip(b"| ") and (spans := _row_of_values(text, name_span[1], hint)):
        return spans
    match = regex(_SPACED).match(text.data, name_span[1])
    if not match or (match["sign"].strip() in (b",", b";", b"|") and lead.strip(b"| ")):
        return []  # In a row of cells, only the first can be a name.
    if lead == b"ENV ":  # A Dockerfile leaves no doubt.
        return _if_secret(text, name_span[0], match, hint)
    value = match[match.lastindex or 0]
    if not regex(rb"[0-9]").search(value) or regex(rb"[=(\[<]\D|^0x").search(value):
        return []
    is_whole_line = not lead.strip(b" \t|") and regex(rb"[ ;|]*+(?:\r?\n|\Z)").match(text.data, match.end())
    if hint < KEY and not is_whole_line:
        return []
    spans = _if_secret(text, name_span[0], match, min(hint, LIKELY))
    return [(start, start + len(text.data[start:end].rstrip(b".,;"))) for start, end in spans]


def _row_of_values(text: SearchText, start: int, hint: Hint) -> list[Span]:
    """Find the secrets in a row that starts with their name, as in `password,old,new`. One must look random."""
    if not (row := regex(_CELLS).match(text.data, start)):
        return []
    cell = regex(rb'[%s] *+(?:"(%s)"|([^%s\r\n]*[^%s\s]))?' % (row[1], QUOTED, row[1], row[1]))
    spans = [found.span(found.lastindex) for found in cell.finditer(text.data, *row.span()) if found.lastindex]
    values = [text.data[slice(*span)] for span in spans]
    if not any(regex(rb"[0-9]").search(value) and names.looks_random(value) for value in values):
        return []
    return [span for span, value in zip(spans, values, strict=True) if names.is_secret(value, hint)]


def _unpacked(text: SearchText, name_span: Span, lead: bytes, hint: Hint) -> list[Span] | None:
    """Find the secret in `user, password = "wile", "..."`. Return None if the line is no such assignment."""
    before = regex(rb"(?:.*\"|\s*+)(?:(?:let|var|const) )?((?:[\w.]++, )*+)").fullmatch(lead)
    after = regex(rb"(?:, [\w.]++){0,8} :?= \(?").match(text.data, name_span[1])
    if not before or not after:
        return None
    earlier_values = rb"""(?:(?:"[^"\n]*+"|'[^'\n]*+'|[\w.]++), ){%d}""" % before[1].count(b",")
    return _if_secret(text, name_span[0], regex(earlier_values + _STRING).match(text.data, after.end()), hint)


def _value_field(text: SearchText, start: int, end: int, hint: Hint) -> Iterable[Span]:
    """Find the secrets in the `value` of a record, whose field from `start` to `end` says that it holds one."""
    data = text.data
    if element := regex(_NEXT_XML_ELEMENT).match(data, end):
        return _if_secret(text, start, element, hint)
    field = regex(_LATER_VALUE_FIELD).match(data, end)
    field = field or regex(_EARLIER_VALUE_FIELD).search(data, max(0, start - _RECORD_REACH), start)
    if not field:
        return ()
    if data.startswith((b"[", b"{"), field.end()):
        return _members(text, field.end(), hint, is_all_secret=True)
    is_json = b'":' in field[0][-6:]  # The field ends in a quote, a colon and a few spaces.
    return _if_secret(text, field.end(), regex(_STRING if is_json else _YAML_VALUE).match(data, field.end()), hint)


def _members(text: SearchText, start: int, hint: Hint, *, is_all_secret: bool = False) -> Iterator[Span]:
    """Find the secrets in the list or object that opens at `start`, under a name with this hint.

    The hint holds for a list's items and an object's `value`, and other fields must look random. With `is_all_secret`,
    it holds for every string inside.
    """
    depth, field = 0, b""
    is_list = text.data.startswith(b"[", start)
    max_depth = _MAX_SENSITIVE_NESTING if is_all_secret else _MAX_NESTING
    # With no brackets inside, it may be a whole column, and no other name can have it read again.
    flat = regex(rb'.(?:"%s"|[-\w\s.,:]++)*+' % QUOTED).match(text.data, start)
    end = max(start + _MEMBERS_REACH, flat.end() if flat else 0)
    for match in regex(rb"[\[\]{}(]|%s(?P<colon> ?:)?" % _STRING).finditer(text.data, start, end):
        if match["colon"]:
            field = (match["double"] or match["single"] or b"").lower()
        elif not match.lastindex:
            depth += 1 if match[0] in b"[{" else -1
            if match[0] == b"(" or not 0 < depth <= max_depth:  # A call shows that this is code.
                return
        elif is_all_secret:
            yield from _if_secret(text, match.start() + 1, match, hint)
        elif depth == 1:
            yield from _if_secret(text, match.start() + 1, match, hint if is_list else _hint_of_field(field, hint))


def _hint_of_field(field: bytes, hint: Hint) -> Hint:
    """Return the hint for one field of an object whose own name gives `hint`."""
    if field == b"value" or field.isdigit() or len(field) == 1:  # A row's number or a type's letter names nothing.
        return hint
    if hint < LIKELY or field.endswith(_PUBLIC_FIELDS):
        return NONE
    return LIKELY if hint == PASSWORD else FAINT


def _marked_secret(text: SearchText, start: int, end: int) -> Iterable[Span]:
    """Find the value of a record that calls it secret, as Terraform's outputs and AWS's parameters do."""
    is_terraform = text.data.startswith(b"sensitive", start)
    if not regex(rb'": ?true' if is_terraform else rb'",|\r?\n').match(text.data, end):
        return () if is_terraform else arguments.in_command(text, (start, end), PASSWORD)
    if is_terraform and (field := regex(rb'(?s)(?:(?!"sensitive").){0,400}?"value": ?(?=[\[{])').match(text.data, end)):
        return [*_members(text, field.end(), KEY, is_all_secret=True), *_value_field(text, start, end, PASSWORD)]
    return _value_field(text, start, end, PASSWORD)


def _secret_string(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """Find AWS's SecretString. If it holds JSON, each value in it is a secret, and the names are worth keeping."""
    if not (match := regex(rb"""["']?: ?""" + _VALUE).match(text.data, end)):
        return
    first, last = match.span(match.lastindex or 0)
    if not text.data.startswith(b"{", first):
        yield from _if_secret(text, start, match, PASSWORD)
        return
    for member in regex(rb'": ?\\?"((?:[^"\\]|\\\\\\.|\\\\[^\\"]|\\[^\\"])++)\\?"').finditer(text.data, first, last):
        yield from _if_secret(text, start, member, KEY)


RULES: list[tuple[bytes, Rule]] = [
    *((anchor, _at_name) for anchor in ANCHORS),
    *((anchor, _marked_secret) for anchor in (b"sensitive", b"securestring")),
    *((anchor, _secret_string) for anchor in (b"secretstring", b"secretbinary")),
]
