"""Finds the secrets that can be recognised with confidence.

Every search starts at a literal, and its pattern is compiled only once that literal has been seen. Every repeat is
bounded, or cannot start again inside the run that it has just read, so the time is linear on any input.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_TOKENS = {
    b"sk-": rb"[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek
    b"gsk_": rb"\w{30,}",
    b"xai-": rb"[A-Za-z0-9]{30,}",
    b"hf_": rb"[A-Za-z0-9]{30,}",
    b"AIza": rb"[\w-]{35,}",
    b"GOCSPX-": rb"[\w-]{20,}",
    b"ya29.": rb"[\w.-]{20,}",
    b"AKIA": rb"[A-Z0-9]{16}\b",
    b"ASIA": rb"[A-Z0-9]{16}\b",
    b"github_pat_": rb"\w{30,}",
    **{b"gh%c_" % kind: rb"[A-Za-z0-9]{30,}" for kind in b"pousr"},
    b"glpat-": rb"[\w.-]{19,}\w",
    b"xox": rb"[abeprs]-[\w-]{10,}",
    b"xapp-": rb"[0-9]-[\w-]{20,}",
    **{kind + mode: rb"[A-Za-z0-9]{16,}" for kind in (b"sk_", b"rk_") for mode in (b"live_", b"test_")},
    b"whsec_": rb"[A-Za-z0-9+/=]{24,}",
    b"npm_": rb"[A-Za-z0-9]{36,}",
    b"pypi-AgE": rb"[\w-]{40,}",
    b"dckr_pat_": rb"[\w-]{20,}",
    b"dop_v1_": rb"[0-9a-f]{64}",
    b"shpat_": rb"[0-9a-fA-F]{32}",
    b"hvs.": rb"[\w-]{24,}",
    b"SG.": rb"[\w-]{22}\.[\w-]{43}",
    b"AGE-SECRET-KEY-1": rb"[A-Z0-9]{50,}",
    b"eyJ": rb"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
}

# These match the lower-cased text. The literal comes first, and group 1 is the secret.
_WORD = rb"""["']?([^\s"']{1,512})"""
_PLACES = {
    b"://": rb"""[^\s:/@"'<>]{0,128}+:(?![0-9]++[?#,;])([^\s/"'<>]{1,256})@""",
    b"authorization": rb"""["']?[ ]?[:=][ ]{0,4}["']?(?:bearer|basic|token) ([\w.~+/=-]{8,})""",
    b"bearer ": rb"(?=[a-z._-]{0,40}[0-9])([\w.~+/=-]{20,})",
    b"hooks.slack.com/services/": rb"([\w/]{20,})",
    b"discord.com/api/webhooks/": rb"[0-9]{1,24}/([\w-]{20,})",
    b"curl ": rb"""(?:(?!curl )[^\n]){0,300}?(?:-u ?|--user[ =])["']?[^\s:"']{1,128}+:""" + _WORD,
    b"mysql": rb"[a-z]{0,5} (?:(?!mysql)[^\n|;&]){0,300}?(?<= )-p" + _WORD,
    b"sshpass -p": rb" ?" + _WORD,
    b"login ": rb"\S{1,128}+\s{1,16}password " + _WORD + rb"(?=\r?$)",  # .netrc
    b"identified by '": rb"([^'\n]{1,256})'",
    b"password '": rb"([^'\n]{1,256})';",  # SQL
    b"password', '": rb"([^'\n]{1,256})' ?\);",  # PHP's define
    b"\nenv ": rb"\w{0,64}(?:password|secret|api_key) " + _WORD,  # a Dockerfile
    b"requirepass ": _WORD + rb"(?=\r?$)",
    b"redis-cli ": rb"(?:(?!redis-cli )[^\n|;&]){0,300}?(?<= )-a " + _WORD,
    b"cookie: ": rb"(?:(?!cookie: )[^\n]){0,300}?(?:session|sid|auth)\w{0,16}=([\w%.+/=-]{16,})",
    b"password>": rb"([^<>\s]{1,256})</",
    b'"auth"': rb': ?"([a-z0-9+/]{12,}+={0,2})"',  # Docker's config.json
    b"client-key-data: ": rb"([a-z0-9+/=]{40,})",
}

_SURE_NAME = (
    rb"(?:password|passwd|passphrase|[_.-]pass|[_.-]pwd|(?:client|app|api|jwt|[_.-])secret"
    rb"|(?:api|secret|access|private|account|signing|encryption|master)[_-]?key(?:_base)?"
    rb"|(?:api|auth|access|refresh|bearer|session|bot|private)[_-]?token)$"
)
_NAME_ENDS = (b"password", b"passwd", b"passphrase", b"pass", b"pwd", b"secret", b"token", b"key", b"key_base")
_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_AFTER_NAME = (
    rb"""(?:(?=(?:\\?["'])?[ \t]{0,32}+[:=])"""
    rb"""|(?P<paired>["']?,?\s{0,64}+["']?value(?=["']?:))"""  # a name and its value as two fields, as in Kubernetes
    rb"""|(?=(?P<spaced> )[^-\s]))"""
)
_ASSIGNMENT = (
    rb"""(?:\\?["'])?(?P<sign>[ \t]{0,32}+(?::=|=>|=(?![=~])|:(?!:))[ \t]{0,32}+|[ ])"""
    rb"""(?:"(?P<double>(?:[^"\\\n]|\\.){0,2048}+)"|'(?P<single>(?:[^'\n]|''){0,2048}+)'"""
    rb"""|\\"(?P<escaped>[^"\\\n]{0,2048}+)\\"|(?P<bare>[^\s"'`]++))"""
)
_STAND_IN = (
    rb"(?i)\$(?:[{(]|[a-z_]+$|(?-i:[A-Z_][A-Z0-9_]*$)|[0-9]$)|\{.*\}$|\{\{|<.*>$|%(?:\(\w+\))?s|%\w+%$|\W*$|x+$"
    rb"|\[?(?:redacted|hidden|filtered)\]?$|your[_-]|.*\.\.\.$|(?-i:[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD)$)"
    rb"|.*MASKED_[0-9a-f]{12}"
)
_TYPE_OR_WORD = (
    rb"(?i)(?-i:(?:[\w.]*(?:Private|Signing|Api)Key(?:Types)?|Secret(?:Str|Bytes)),?$)|[0-9]{1,2},?$"
    rb"|(?:none|null|nil|true|false|yes|no|undefined|str|string|bytes|int|bool|any|await|new|value|key|text|data"
    rb"|required|requires|optional|options?|flag|for|to|is|and|or)\W*$"
)
_EXPRESSION = (
    rb"(?i)[(\[{!&*]|[bfr]$|https?://"
    rb"|[a-z_][\w.:>-]*[(\[<](?:.*[)\]>][,;:]?$|[a-z_.=(\[]*,?$)|[a-z_]+[._][\w.]*\("  # a call or a subscript
    rb"|[a-z_]+(?:(?:\.|->|::)[a-z_]+)+[,;)}\]]*$|[a-z_]+[,;:)}\]]+$"  # an attribute, or an item in a list
    rb"|[a-z_]*(?:_pass|_key|_token|_secret|pw|pwd|passphrase)[a-z_]*$"  # a variable
)
_PROSE = rb"(?i)\b(?:the|an?|to|for|of|is|in|if|or|not|with|used?|user|password|key|token|secret)\b|,|\.$"
_REST_OF_VALUE = rb"""["'`]\S*|(?: \w[\w!?.]*)+"""  # `env` and YAML leave quotes and spaces in a value as they are
_BASE64_LINE = rb"[A-Za-z0-9+/]{32}"


def is_secret_name(name: str) -> bool:
    """Whether a field of this name holds a secret, whatever its value looks like."""
    return _is_sure(name.strip().replace(" ", "_").encode(errors="replace")[-80:])


def find(text: bytes) -> list[Span]:
    """Where the secrets are, in order and without overlap."""
    lower = text.lower()
    spans = sorted([*_private_keys(text), *_tokens(text), *_places(text, lower), *_assignments(text, lower)])
    merged: list[Span] = []
    for start, end in spans:
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def looks_random(value: bytes) -> bool:
    """Whether a value is unlikely to be a word, a name or a number."""
    return len(value) >= 8 and bool(re.search(rb"[0-9]", value) and re.search(rb"[A-Za-z]", value))


def _tokens(text: bytes) -> Iterator[Span]:
    for prefix, rest in _TOKENS.items():
        if prefix in text:
            literal = re.escape(prefix)
            # A token starts a word, or follows an escaped line end, as inside a JSON string.
            for match in re.finditer(rb"%s(?:(?<![\w-]%s)|(?<=\\[nt]%s))%s" % (literal, literal, literal, rest), text):
                if prefix != b"sk-" or re.search(rb"[A-Za-z0-9]{16}|[A-Z][0-9]|[0-9][A-Z]", match[0]):
                    yield match.span()


def _private_keys(text: bytes) -> Iterator[Span]:
    if b"PRIVATE KEY" not in text:
        return
    block = rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:[^-]|-(?!----(?:BEGIN|END) )){0,32000}+)"
    for match in re.finditer(block, text):
        first = re.compile(_BASE64_LINE).search(text, match.start(1), min(match.end(1), match.start(1) + 600))
        if not first:
            continue  # code that only mentions the header
        if text.startswith(b"-----END", match.end(1)):
            yield first.start(), first.start() + len(text[first.start() : match.end(1)].rstrip())
        elif cut_short := re.compile(rb"(?:(?:\s|\\[nr]|-){0,40}+[A-Za-z0-9+/=]{16,})+").match(text, first.start()):
            yield cut_short.span()


def _places(text: bytes, lower: bytes) -> Iterator[Span]:
    for literal, rest in _PLACES.items():
        if literal in lower:
            for match in re.finditer(re.escape(literal) + rest, lower, re.MULTILINE):
                start, end = match.span(1)
                is_port = literal == b"mysql" and text[start - 1 : start] == b"P"
                if not is_port and not re.match(_STAND_IN, text[start:end]):
                    yield start, end


def _assignments(text: bytes, lower: bytes) -> Iterator[Span]:
    """`NAME=value`, `"name": "value"` and `--name value`, where the name says that the value is a secret."""
    for ending in _NAME_ENDS:
        if ending not in lower:
            continue
        done = 0
        for found in re.finditer(ending + _AFTER_NAME, lower):
            if found.start() < done:
                continue
            name_end = found.start() + len(ending)
            before = text[max(0, found.start() - 80) : name_end].rpartition(b"\n")[2]
            lead = before.rstrip(_NAME_BYTES)
            name = before[len(lead) :]
            if (found["spaced"] and not name.startswith(b"--")) or not _may_be_secret(name):
                continue
            if match := re.compile(_ASSIGNMENT).match(text, found.end(), found.end() + 4200):
                start, end, is_secret = _judge(b"" if found["paired"] else lead, name, match)
                done = end if is_secret or (match["bare"] and end - start > 100) else done
                if is_secret:
                    yield start, end


def _is_sure(name: bytes) -> bool:
    is_variable = name.isupper() and name.endswith((b"SECRET", b"_TOKEN"))
    is_token_of_text = name.upper().endswith((b"EOS_TOKEN", b"BOS_TOKEN", b"PAD_TOKEN", b"UNK_TOKEN"))
    return (is_variable and not is_token_of_text) or bool(re.search(_SURE_NAME, name[-24:].lower()))


def _may_be_secret(name: bytes) -> bool:
    if name.lower().endswith(b"key") and not _is_sure(name):
        return name.isupper() and name.endswith(b"_KEY") and b"PUBLIC" not in name
    return name == b"Pwd" or name.lower().endswith((b"secret", b"token")) or _is_sure(name)


def _judge(lead: bytes, name: bytes, match: re.Match[bytes]) -> tuple[int, int, bool]:
    """Where the value is, and whether it is a secret and not code or prose. `lead` precedes `name` on its line."""
    group = str(match.lastgroup)
    start, value = match.start(group), match[group]
    starts_line = not lead.strip(b" \t-+#>").removeprefix(b"export")
    rest = match.string[match.end() : match.end() + 200].partition(b"\n")[0].partition(b" #")[0].rstrip()
    if group == "bare" and not starts_line:
        # Among other things on a line, as in a query string or a connection string, a separator ends the value.
        value = re.split(rb"[&;,](?=[\w .-]{1,40}=)|\\n", value, maxsplit=1)[0]
    elif group == "bare" and re.fullmatch(_REST_OF_VALUE, rest):
        is_yaml = match["sign"] == b": " and not re.search(_PROSE, value + rest)
        if is_yaml or (not lead and match["sign"] == b"="):
            value, rest = value + rest, b""
    is_named = _is_sure(name) or name == b"Pwd" or name.startswith(b"--")
    if re.match(_STAND_IN, value[:200]) or name.startswith(b"--no-"):
        is_secret = False
    elif not is_named and not (name.lower() == b"secret" and looks_random(value)):
        is_secret = len(value) >= 16 and looks_random(value) and not re.search(rb"[ (\[]|^/|://", value)
    elif group == "bare":
        is_secret = _is_bare_secret(name, match["sign"], value[:200], not lead, starts_line and not rest)
    else:
        is_secret = name.isupper() or value.lower().rstrip(b": ") != name.lower()  # as in {"password": "Password"}
    return start, start + len(value), is_secret


def _is_bare_secret(name: bytes, sign: bytes, value: bytes, at_margin: bool, alone_on_line: bool) -> bool:
    """Without quotes, a value is literal in a shell or a settings file, and an expression in a program."""
    is_flag = name.startswith(b"--")
    if sign == b"=" and (is_flag or name.isupper() or at_margin):
        return not re.match(rb"(?i)(?:true|false|none|null)\b|os\.|[a-z_.]+[(\[]$", value)
    if re.match(_TYPE_OR_WORD, value) or value.lower().rpartition(b".")[2] == name.lower().rpartition(b".")[2]:
        return False
    if alone_on_line and sign == b": " and re.fullmatch(rb"[\w. -]+", value):  # as YAML has it
        return not name.startswith((b"self.", b"this."))
    if re.match(_EXPRESSION, value):
        return False
    if is_flag:
        return not value.isupper()  # which is how help text names a value
    if sign == b"=" or not re.fullmatch(rb"[A-Za-z_]+[.,]?", value):
        return True
    return alone_on_line and not name.startswith((b"self.", b"this."))
