"""This module finds the values that a telling name gives away, beside it or in the lines below it."""

import binascii
import re
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from aitools.secrets import names
from aitools.secrets.names import ANCHORS, FAINT, KEY, LIKELY, PASSWORD, Hint, hint_of
from aitools.secrets.patterns import Rule
from aitools.secrets.search import QUOTED, SearchText, Span, hits, line_end, regex

_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_VARIABLES = {b"PASS": KEY, b"SECRET": KEY, b"TOKEN": KEY, b"KEY": FAINT}  # which say less as a column or a verdict
_STRING = rb"""(?:"(?P<double>%s)"|'(?P<single>(?:[^'\n]|''){0,4096}+)')""" % QUOTED
_VALUE = rb"""(?:[bru@]?%s|`(?P<ticked>[^`\s]{1,256})`|(?P<bare>(?:[^\s"'`]|'(?=\w)){1,4096}+))""" % _STRING
_SIGN = rb"[ \t]{0,40}+(?:[:?]=|=>|=(?![=~])|:(?!:))(?:\*\*(?= ))?[ \t]{0,40}+"
_ANNOTATION = rb"(?:: ?(?:str|string|String|&str)(?= ?=))?"
_ASSIGNED = rb"""(?:string (?='))?(?:%s|(?P<opened>"{3}|'{3}))""" % _VALUE  # Xdebug prints the type first
_ASSIGNMENT = rb"""(?P<quote>["'\]*`]{0,2}+)%s(?P<sign>%s)%s""" % (_ANNOTATION, _SIGN, _ASSIGNED)
# Closed on its line, or else lines of one word each, which may run on into the next block.
_TRIPLE_QUOTED = (
    rb"""[bru]?("{3}|'{3})(?:(.{1,4096}?)\1"""
    rb"""|\\?((?:\r?\n *+[^\s"'\[][^\s"']{0,512}+){1,100}+)(?=\s{0,80}+(?:\1|\Z)))"""
)
# PHP's var_dump, whose value may not have arrived yet, and print_r.
_DUMPED = (
    rb'"(?::"?[\w\\]++"?){0,2}\]=>(?:\s{1,80}string\([0-9]++\) "(.{1,4096})")?'
    rb"|(?::[\w\\]++){0,2}\] => (?!Array\b|\S++ Object\b)(\S{1,4096}+)(?=\r?\n|\Z)"
)
# As `password=...` or `"password": "..."` is spelt in a URL, or in a URL in a URL.
_URL_ENCODED = (
    rb"(?i)(?:%22(?::|%3A)|%3D)(?:\+|%20)?%22((?:%5C%(?:22|5C)|(?!%22)[\w.~%+*!$@-]){1,1024}+)%22"
    rb"|%3D((?:(?!%2[026]|%3B|%0[AD])[\w.~%*!$@-]){1,1024}+)|%253D((?:(?!%2[06]|%252[06])[\w.~%*!$@-]){1,1024}+)"
)
_MEMBER = rb'": ?"(%s)"' % QUOTED  # of a JSON object
_ELEMENT = rb"""(?:["']| [\w ="':./#-]{1,200})?>(?:<!\[CDATA\[)?([^<>\n]{1,512}?)(?:\]\]>)?</"""
_SPACED = rb"(?P<sign>[ \t]{1,40}+(?:is:? |\|\|? ++|\?\? |[0-9] )?|[,;|])(?!-)" + _VALUE

_LABEL = rb"""(?i)(?:name|key|variable|type|id)["']? ?[:=> ][ \t]*+["']?[\w/:. -]{0,100}\Z"""
_VALUE_FIELD = rb"""(?i:(?<![\w-])(?:parameter|option|secret)?value["']? *+[:=]|\bdefault *+=) *+"""
_SAME_RECORD = rb"""(?:(?!\n[ +]*+-[ -]|\n\r?\n|\bname["']?:)[^{}<>]){0,300}?"""
_NEXT_ELEMENT = rb"</\w++>\s{0,80}<(?:value|string)>([^<>\n]{1,512})</"

_REST_OF_VALUE = rb"""["'`]\S*|(?: \w[\w!?.]*)+"""  # `env` and YAML leave quotes and spaces in a value as they are
_TYPE_OR_WORD = (
    rb"(?i)(?-i:(?:[\w.]*(?:Private|Signing|Api)Key(?:Types)?|Secret(?:Str|Bytes)),?$)"
    rb"|(?:none|null|nil|true|false|undefined|str|string|bytes|int|bool|any|await|new|value|key|text|data"
    rb"|requires|options?|flag|for|to|is|and|or|files|compat)\W*$"
)
_EXPRESSION = (
    rb"(?i)[(\[{][\w.,:()\[\]{}$-]*$|[!&*][a-z_-]*$|[|>][-+0-9]*$"
    rb"|[a-z_][\w.:>-]*[(\[<](?:.*[)\]>][,;:]?$|[a-z_.=(\[]*,?$)"  # a call or a subscript
    rb"|[a-z_]+[0-9]{0,3}(?:\[\w+\])?[._][\w.]*\(|[a-z_]+[(\[](?:[\w.]+[(\[])*(?:'|$)|_[a-z]+\("
    rb"|[a-z_]+(?:(?:\.|->|::)[a-z_]+)+[,;)}\]]*$|[a-z_]+[,;:)}\]]+$"  # an attribute, or an item in a list
    rb"|[a-z_]*(?:_pass|_key|_token|_secret|pw|pwd|passphrase)[a-z_]*$"  # a variable
)

_LISTS = (b"passwords:", b"keys:", b"tokens:", b"secrets:")
_ANCHORS = (b"data:", b'data":', b": |", b": >", *_LISTS)
_MARGIN = rb"(?!---)[-+]?[ -]*+"  # with a diff's sign and a list's dash
_OPENER = _MARGIN + rb"""(["']?([\w./-]{1,100}+)["']?):(?: ++([|>][-+0-9]{0,2}|\{))? *+(?:#.*+)?\r?\n"""
_ENTRY = rb"""(?:["']?[\w./-]++["']?: ++|(?<=- ))(?:([|>][-+0-9]{0,2})\s*$|"(%s)"|'(.*)'|([^\s#].*?)(?: #.*)?\s*$)"""
_KIND = rb"""["']?kind["']?: ?["']?(\w++)"""
_BLOCK_MEMBER = rb""" *+["']?[\w./-]++["']?: *+(?:"(%s)"|'([^'\n]*+)'|null\b|([^\s"',{}\[\]]++)) *+,?""" % QUOTED
_REACH = 1500  # how far above its data a document's kind is sought; less than is kept of the block before


def _at_name(text: SearchText, start: int, end: int) -> Iterable[Span]:
    data = text.data
    head = data[start - 64 if start > 64 else 0 : start]
    lead = head.rstrip(_NAME_BYTES)
    rest = data[end : end + 48]
    start, end = start - len(head) + len(lead), end + len(rest) - len(rest.lstrip(_NAME_BYTES))
    name = data[start:end]
    if data[end : end + 1] == b"%" and (encoded := regex(_URL_ENCODED).match(data, end)):
        return _url_encoded(regex(rb"^(?:25)?..").sub(b"", name) if lead.endswith(b"%") else name, encoded)
    hint = hint_of(name)
    if name in _VARIABLES and data.startswith(b"=", end):
        hint = _VARIABLES[name]
    if hint < KEY and lead.endswith(b" ") and name.lower() in (b"key", b"token", b"secret"):  # API Key: ...
        hint = max(hint, hint_of(lead[len(lead[:-1].rstrip(_NAME_BYTES)) :] + name.lower()))
    if not hint:
        return ()
    if lead.endswith((b' ["', b" [")) and (dumped := regex(_DUMPED).match(data, end)):
        return _judged(text, start, dumped, hint) if dumped.lastindex else ()
    if lead[-1:] == b'"' and (member := regex(_MEMBER).match(data, end)):  # by far the commonest form
        return [member.span(1)] if _is_literal_secret(name, member[1], hint) else ()
    lead = lead.rpartition(b"\n")[2]
    if match := regex(_ASSIGNMENT).match(data, end):
        return _assigned(text, (start, end), lead, match, hint)
    return _unassigned(text, (start, end), lead, hint)


def _url_encoded(name: bytes, match: re.Match[bytes]) -> list[Span]:
    from urllib.parse import unquote_to_bytes

    value = unquote_to_bytes(match[match.lastindex or 0].replace(b"+", b" "))
    return [match.span(match.lastindex or 0)] if _is_literal_secret(name, value, hint_of(name)) else []


def _assigned(text: SearchText, place: Span, lead: bytes, match: re.Match[bytes], hint: Hint) -> Iterable[Span]:
    """`NAME=value` and `"name": "value"`. `lead` is what precedes the name on its line."""
    name = text.data[place[0] : place[1]]
    if lead.endswith(b", ") and match["sign"] == b" = " and (spans := _unpacked(text, place, lead, hint)) is not None:
        return spans
    if triple := regex(_TRIPLE_QUOTED).match(text.data, match.end("sign")):
        lines = regex(rb"\S.*+" if triple[2] else rb"\S++").finditer(text.data, *triple.span(triple.lastindex or 0))
        return [span for line in lines for span in _judged(text, place[0], line, hint)]
    if match.lastgroup != "bare":
        span = text.confined(place[0], match.span(str(match.lastgroup)))
        if not _is_literal_secret(name, text.data[span[0] : span[1]], hint):
            return ()
        changed = regex(rb" -> " + _STRING).match(text.data, match.end())  # in a plan of Terraform's
        return [span, *_judged(text, place[0], changed, hint)]
    if regex(rb"[\[{]++$").match(match["bare"]) and not match["bare"].startswith(b"{{"):
        return _members(text, match.start("bare"), hint)
    if lead.endswith(b"/") and b":" in match["sign"] and match["sign"] != b": ":
        return ()  # a file's name, as grep prints it
    if match["quote"] == b'"' and regex(rb"(?:-?[0-9][0-9.eE+-]*+|true|false|null)(?:[,}\]]|$)").match(match["bare"]):
        return ()  # JSON's own values, which a placeholder would turn into text
    return _bare(text, place, lead, match, hint)


def _is_literal_secret(name: bytes, value: bytes, hint: Hint) -> bool:
    if not names.is_secret(value, hint):
        return False
    # As in {"password": "Password"} and HEADER_API_KEY = "api-key"; but POSTGRES_PASSWORD=postgres is one.
    said, named = value.lower().translate(None, b"_-.: "), name.lower().translate(None, b"_-")
    return said != named and not (hint == KEY and named.endswith(said))


def _bare(text: SearchText, place: Span, lead: bytes, match: re.Match[bytes], hint: Hint) -> Iterable[Span]:
    """Without quotes, a value is literal in a shell or a settings file, and an expression in a program."""
    data, name, sign, value = text.data, text.data[place[0] : place[1]], match["sign"], match["bare"]
    start = match.start("bare")
    starts_line = not lead.strip(b" \t-+#<>").removeprefix(b"export")
    rest = data[match.end() : match.end() + 200].partition(b"\n")[0].partition(b" #")[0].rstrip()
    if not starts_line:
        # Among other things on a line, as in a query string or a connection string, a separator ends the value.
        value = regex(rb"[&;,](?=[\w .-]{1,40}=|$)|\\n|</").split(value, maxsplit=1)[0]
        if sign != b"=" or name.isupper() or names.looks_random(value.rstrip(b")]}")):
            value = _without_closers(value)
    elif hint >= KEY and regex(_REST_OF_VALUE).fullmatch(rest):
        is_yaml = sign == b": " and not names.is_sentence(value + rest)
        if is_yaml or (not lead and sign == b"="):
            value, rest = value + rest, b""
    end = start + len(value)
    if not starts_line or text.separator:
        start, end = text.confined(place[0], (start, end))
    value = data[start:end]
    if not _is_literal_secret(name, value, hint) or regex(rb"[\[{(][\w.]*+[,\]})]?$").match(value):
        return ()
    is_setting = starts_line and not rest and not (b"=" in sign and lead.startswith(b" " * 8))  # so deep, it is code
    is_literal = _is_literal(name, sign, value[:200], not lead, is_setting, rest)
    return [(start, end)] if is_literal else ()


def _without_closers(value: bytes) -> bytes:
    """Without the brackets at its end that were opened before it."""
    for opener, closer in (b"()", b"[]", b"{}"):
        if opener not in value:
            value = value.rstrip(bytes([closer]))
    return value


def _is_literal(name: bytes, sign: bytes, value: bytes, at_margin: bool, is_alone: bool, rest: bytes) -> bool:
    if sign == b"=" and (name.startswith(b"-") or name.isupper() or at_margin):
        return not regex(rb"(?i)(?:true|false|none|null)\b|os\.|[a-z_.]+[(\[]$").match(value)
    if regex(_TYPE_OR_WORD).match(value) or value.lower().rpartition(b".")[2] == name.lower().rpartition(b".")[2]:
        return False
    is_attribute = name.startswith((b"self.", b"this."))
    if is_alone and sign == b": " and regex(rb"[\w. -]+").fullmatch(value):  # as YAML has it
        return not is_attribute
    if regex(_EXPRESSION).match(value):
        return False
    if sign == b"=" and not rest.startswith((b",", b")")):
        return True
    return names.looks_random(value) or (is_alone and not is_attribute)


def _unassigned(text: SearchText, place: Span, lead: bytes, hint: Hint) -> Iterable[Span]:
    data, (start, end) = text.data, place
    name, follower = data[start:end], data[end : end + 1]
    if name.startswith(b"-") and (name.startswith(b"--") or lead[-1:] in b"\"'" or name.endswith(b"pass")):
        return _argument(text, place, hint)
    if lead.endswith((b"<", b":", b'="')) and (element := regex(_ELEMENT).match(data, end)):
        return [element.span(1)] if _is_literal_secret(name, element[1], hint) else ()
    if follower in b"\"'<\r\n," and regex(_LABEL).search(lead):
        return _value_field(text, start, end, hint)
    if data.startswith((b":", b'":'), end):  # and nothing more on the line
        below = regex(rb'"?:\r?\n ++(?P<field>value: *+)?%s(?<!:),?\r?(?:\n|\Z)' % _VALUE).match(data, end)
        is_sure = below and (below["field"] or not below["bare"]) and not lead.strip(b' "')
        return _judged(text, start, below, hint if is_sure else min(hint, LIKELY))
    if follower in b"\"'(" and (hint >= KEY or follower != b"("):
        is_setter = regex(rb"""(?i)(?:define|\.set\w*|\.put|env|environ\.get)\( ?["']\Z""").search(lead)
        call = regex(rb"""(?:["'], ?|\()%s ?\)""" % _STRING).match(data, end)
        return _judged(
            text,
            start,
            call,
            hint if is_setter or name.rpartition(b".")[2].startswith(b"set") else min(hint, LIKELY),
        )
    if data.startswith(b", ", end):
        return _unpacked(text, place, lead, hint) or ()
    return _spaced(text, place, lead, hint)


def _judged(text: SearchText, anchor: int, match: re.Match[bytes] | None, hint: Hint) -> list[Span]:
    """The value with which `match` ends, if it is a secret."""
    if not match:
        return []
    start, end = text.confined(anchor, match.span(match.lastindex or 0))
    return [(start, end)] if names.is_secret(text.data[start:end], hint) else []


def _argument(text: SearchText, place: Span, hint: Hint) -> list[Span]:
    """`--password value`, on a command line or in a list of arguments."""
    match = regex(rb"""(?:(?P<listed>["'],\s{0,80}+(?=["'])|["']?\r?\n *+- )| )(?!["']?-)""" + _VALUE).match(
        text.data, place[1]
    )
    if match and match["bare"] and not match["listed"]:
        value = match["bare"]
        is_help = regex(rb"[A-Z_]+\W*$").match(value)  # which is how help text names a value
        if is_help or regex(_TYPE_OR_WORD).match(value) or regex(_EXPRESSION).match(value):
            return []
    return _judged(text, place[0], match, hint)


def _spaced(text: SearchText, place: Span, lead: bytes, hint: Hint) -> list[Span]:
    """`name value`, as settings, listings and people write it. Prose looks the same, so the value must tell too."""
    match = regex(_SPACED).match(text.data, place[1])
    if not match or (match["sign"].strip() in (b",", b";", b"|") and lead.strip(b"| ")):
        return []
    if lead == b"ENV ":  # a Dockerfile
        return _judged(text, place[0], match, hint)
    value = match[match.lastindex or 0]
    if value.isalpha() or not regex(rb"[0-9]").search(value) or regex(rb"[=(\[<]\D|^0x").search(value):
        return []
    is_whole_line = not lead.strip(b" \t|") and regex(rb"[ ;|]*+(?:\r?\n|\Z)").match(text.data, match.end())
    if hint < KEY and not is_whole_line:
        return []
    spans = _judged(text, place[0], match, min(hint, LIKELY))
    return [(start, start + len(text.data[start:end].rstrip(b".,;"))) for start, end in spans]


def _unpacked(text: SearchText, place: Span, lead: bytes, hint: Hint) -> list[Span] | None:
    """`user, password = "wile", "..."`; None if this is no such assignment."""
    before = regex(rb"(?:.*\"|\s*+)(?:(?:let|var|const) )?((?:[\w.]++, )*+)").fullmatch(lead)
    after = regex(rb"(?:, [\w.]++){0,8} :?= \(?").match(text.data, place[1])
    if not before or not after:
        return None
    earlier = rb"""(?:(?:"[^"\n]*+"|'[^'\n]*+'|[\w.]++), ){%d}""" % before[1].count(b",")
    return _judged(text, place[0], regex(earlier + _STRING).match(text.data, after.end()), hint)


def _value_field(text: SearchText, start: int, end: int, hint: Hint) -> Iterable[Span]:
    """The `value` of the record in which another field, between `start` and `end`, says what it is."""
    data = text.data
    if element := regex(_NEXT_ELEMENT).match(data, end):
        return _judged(text, start, element, hint)
    field = regex(rb"""["']?(?: \{)?""" + _SAME_RECORD + _VALUE_FIELD).match(data, end)
    if not field:  # it may come first
        earlier = rb"""(?:[{<]|- (?=value))[^{}<>]{0,200}?%s(?=(?:(?!\n *+- )[^{}<>])*+\Z)""" % _VALUE_FIELD
        field = regex(earlier).search(data, max(0, start - 400), start)
    if not field:
        return ()
    if data.startswith((b"[", b"{"), field.end()):
        return _members(text, field.end(), hint, every=True)
    is_json = b'":' in field[0][-6:]
    match = regex(_STRING if is_json else _STRING + rb"|(?P<bare>[^\s,}](?:(?! #|, |\})[^\r\n]){0,512})").match(
        data, field.end()
    )
    return _judged(text, field.end(), match, hint)


def _members(text: SearchText, start: int, hint: Hint, *, every: bool = False) -> Iterator[Span]:
    """The secrets in a list or object that has a telling name: its items, its `value`, and fields that look random."""
    data, depth, field = text.data, 0, b""
    is_list = data.startswith(b"[", start)
    for match in regex(rb"[\[\]{}(]|%s(?P<colon> ?:)?" % _STRING).finditer(data, start, start + 2000):
        if match["colon"]:
            field = (match["double"] or match["single"] or b"").lower()
        elif not match.lastindex:
            depth += 1 if match[0] in b"[{" else -1
            if match[0] == b"(" or not 0 < depth < (8 if every else 3):
                return
        elif every or (depth == 1 and (is_list or field == b"value")):
            yield from _judged(text, match.start() + 1, match, hint)
        elif depth == 1 and hint >= LIKELY and not field.endswith((b"id", b"name", b"version", b"type", b"arn")):
            yield from _judged(text, match.start() + 1, match, FAINT)


def _marked(text: SearchText, start: int, end: int) -> Iterable[Span]:
    """A record that calls its value secret, as Terraform's outputs and AWS's parameters do."""
    is_terraform = text.data.startswith(b"sensitive", start)
    if not regex(rb'": ?true' if is_terraform else rb'",|\r?\n').match(text.data, end):
        return ()
    if is_terraform and (field := regex(rb'(?s)(?:(?!"sensitive").){0,400}?"value": ?(?=[\[{])').match(text.data, end)):
        return [*_members(text, field.end(), KEY, every=True), *_value_field(text, start, end, PASSWORD)]
    return _value_field(text, start, end, PASSWORD)


def _whole_secret(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """AWS's SecretString. If it holds JSON, every value in it is secret, and the names are worth keeping."""
    if not (match := regex(rb"""["']?: ?""" + _VALUE).match(text.data, end)):
        return
    first, last = match.span(match.lastindex or 0)
    if not text.data.startswith(b"{", first):
        yield from _judged(text, start, match, PASSWORD)
        return
    for member in regex(rb'": ?\\?"((?:[^"\\]|\\\\\\.|\\\\[^\\"]|\\[^\\"])++)\\?"').finditer(text.data, first, last):
        yield from _judged(text, start, member, KEY)


RULES: list[tuple[bytes, Rule]] = [
    *((anchor, _at_name) for anchor in ANCHORS),
    *((anchor, _marked) for anchor in (b"sensitive", b"securestring")),
    *((anchor, _whole_secret) for anchor in (b"secretstring", b"secretbinary")),
]


class _Block(NamedTuple):
    indent: int  # of the name above it
    hint: Hint | None  # None for data of a kind not yet known, as in a live input: `kind` may follow `data`
    text_below: int | None = None  # lines that are indented more than this are all value, and have no names


class Blocks:
    def __init__(self) -> None:
        self._open: _Block | None = None

    def find(self, text: SearchText) -> Iterator[Span]:
        data, start = text.data, text.start
        done = yield from self._read(data, start)
        for _, first, last in hits(_ANCHORS, text.lower):
            if first < start:
                continue
            if data.startswith((b"{", b" {"), last):
                yield from _flow_data(text, first, last)
            if first >= done:
                line_start, done = text.line(first)
                if block := _opened(data, line_start, done):
                    self._open = block
                    done = yield from self._read(data, done)

    def _read(self, data: bytes, start: int) -> Generator[Span, None, int]:
        """The secrets of the open block, and then where it ends."""
        while (block := self._open) and start < len(data):
            end = line_end(data, start)
            line = data[start:end].rstrip()
            margin = regex(_MARGIN).match(line)
            indent = margin.end() if margin else 0
            if line.strip(b"+- ") or not margin:
                if indent <= block.indent:
                    self._open = None
                    break
                if block.text_below is not None and indent > block.text_below:
                    indent = len(line) - len(line[1:].lstrip())
                    if not names.is_stand_in(line[indent:]) and not line.endswith(b"-----"):
                        yield start + indent, start + len(line)
                else:
                    yield from self._entry(block, line, start, indent)
            start = end
        return start

    def _entry(self, block: _Block, line: bytes, start: int, indent: int) -> Iterator[Span]:
        entry = regex(_ENTRY % QUOTED).match(line, indent)
        name = line[indent:].partition(b":")[0]
        is_text = entry and entry[1] and (block.hint == PASSWORD or hint_of(name) >= LIKELY)
        self._open = block._replace(text_below=indent if is_text else None)
        if entry and not entry[1]:
            first, last = entry.span(entry.lastindex or 0)
            value = line[first:last]
            if block.hint is None or block.hint == PASSWORD:
                is_secret = _is_secret_data(value, block) and not (entry[4] and value in (b"null", b"null,"))
            else:
                is_secret = names.is_secret(value, block.hint if first <= indent + 1 else FAINT)
                is_secret = is_secret and not name.lower().endswith((b"name", b"id"))
            if is_secret:
                yield start + first, start + last


def _opened(data: bytes, start: int, end: int) -> _Block | None:
    if not (opener := regex(_OPENER).match(data, start, end)):
        return None
    indent, name, style = opener.start(1) - start, opener[2], opener[3]
    is_text = style not in (None, b"{")
    if name in (b"data", b"stringData") and not is_text:
        return _data_block(name, _kind(data, start, end, indent), data, start, indent)
    if name == b"value":
        label = regex(rb"""name: ["']?([\w.-]++)["']?\s++\Z""").search(data, max(0, start - 200), start)
        name = label[1] if label else b""
    hint = hint_of(name)
    if is_text and hint:
        return _Block(indent, hint, indent)
    is_list = not style and hint and (name.lower() + b":").endswith(_LISTS)
    return _Block(indent, min(hint, LIKELY)) if is_list else None


def _data_block(name: bytes, kind: bytes | None, data: bytes, start: int, indent: int) -> _Block | None:
    if kind == b"Secret" or name == b"stringData":
        return _Block(indent, PASSWORD)
    return _Block(indent, None) if not kind and b"apiVersion" in data[max(0, start - _REACH) : start] else None


def _kind(data: bytes, start: int, end: int, indent: int) -> bytes | None:
    """The `kind` that stands beside the `data` on the line from `start` to `end`."""
    sibling = rb"[-+ ]{%d}" % indent
    between = rb"(?:[-+]?(?: {%d}.*+| *+)\r?\n|[-+ ]?+ {%d}(?![\"']?(?:data|kind)\b)[^\s-].*+\n){0,2000}+" % (
        indent + 1,
        max(0, indent - 1),
    )
    if below := regex(between + sibling + _KIND).match(data, end):
        return below[1]
    above = data[max(0, start - _REACH) : start].rpartition(b"\n---")[2]
    kinds = regex(rb"(?m)^" + sibling + _KIND).findall(above)
    # In a list from kubectl, the kind above is that of the item before.
    return kinds[-1] if kinds and not regex(rb"""apiVersion["']?: \S++\s++\Z""").search(above) else None


def _flow_data(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """The values of a Secret's data that is written on one line, in JSON or YAML."""
    data = text.data
    name = regex(rb'(?<![\w-])"?(data|stringData)"?:\Z').search(data, max(0, end - 14), end)
    if not name or not (members := regex(rb" ?\{((?:%s)++) *+\}" % _BLOCK_MEMBER).match(data, end)):
        return
    line_start, line_stop = text.line(start)
    before = data[max(line_start, start - _REACH) : name.start()]
    if regex(_MARGIN).fullmatch(before):
        kind = _kind(data, line_start, line_stop, len(before))
    elif below := regex(rb', ?(?:"?immutable"?: ?\w++, ?)?' + _KIND).match(data, members.end()):
        kind = below[1]
    else:
        kind = [b"other", *regex(_KIND).findall(before)][-1]
    if block := _data_block(name[1], kind, data, start, 0):
        for member in regex(_BLOCK_MEMBER).finditer(data, *members.span(1)):
            if member.lastindex and _is_secret_data(member[member.lastindex], block):
                yield member.span(member.lastindex)


def _is_secret_data(value: bytes, block: _Block) -> bool:
    """While the kind is unknown, only text or a key in base64 is: a ConfigMap's values seldom are that."""
    if block.hint:
        return not names.is_stand_in(value)
    try:
        decoded = binascii.a2b_base64(value, strict_mode=True)
    except binascii.Error:
        return False
    return len(decoded) >= 16 or bool(regex(rb"[ -~\n]{3,}").fullmatch(decoded))
