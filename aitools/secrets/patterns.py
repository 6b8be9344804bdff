"""These patterns find private keys, and other secrets that are known by their form or their place."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from aitools.secrets import names
from aitools.secrets.search import Hide, SearchText, Span, line_end, regex, replace

Rule = Callable[[SearchText, int, int], Iterable[Span]]
"""From a text, and the start and end of an anchor in it, to the secrets there."""

# A vendor's prefix, and what follows it.
_TOKENS = {
    b"sk-": rb"(?=[\w-]{0,200}?(?:[A-Za-z0-9]{16}|[A-Z][0-9]|[0-9][A-Z]))[\w-]{20,}",  # OpenAI, Anthropic and others
    **dict.fromkeys([b"gsk_", b"github_pat_", b"lin_api_", b"ntn_", b"r8_", b"glsa_", b"lsv2_"], rb"\w{30,}"),
    **dict.fromkeys([b"xai-", b"hf_", b"pplx-", b"npm_", b"sbp_", b"rubygems_"], rb"[A-Za-z0-9]{30,}"),
    **{b"gh%c_" % kind: rb"[A-Za-z0-9]{30,}" for kind in b"pousr"},
    **dict.fromkeys([b"glpat-", b"glrt-", b"gldt-", b"glptt-", b"ya29.", b"dp.pt.", b"dp.st."], rb"[\w.-]{19,}\w"),
    **dict.fromkeys([b"GOCSPX-", b"dckr_pat_", b"sq0atp-", b"sq0csp-", b"tskey-", b"hvs.", b"hvb."], rb"[\w-]{22,}"),
    **dict.fromkeys([b"AIza", b"pypi-AgE", b"xkeysib-", b"nvapi-", b"PMAK-", b"figd_", b"1//0"], rb"[\w-]{35,}"),
    **dict.fromkeys([b"whsec_", b"ATATT3", b"sntrys_", b"sntryu_", b"glc_"], rb"[\w+/=-]{24,}"),
    **dict.fromkeys([b"shpat_", b"shpss_", b"shpca_", b"dapi", b"dop_v1_", b"doo_v1_", b"pul-"], rb"[0-9a-fA-F]{32,}"),
    **dict.fromkeys([b"AKIA", b"ASIA"], rb"[A-Z0-9]{16}\b"),
    **{kind + mode: rb"[A-Za-z0-9]{16,}" for kind in (b"sk_", b"rk_") for mode in (b"live_", b"test_")},
    b"xox": rb"[abceprs]-[0-9][\w-]{10,}",
    b"xapp-": rb"[0-9]-[\w-]{20,}",
    b"SG.": rb"[\w-]{22}\.[\w-]{43}",
    b"AGE-SECRET-KEY-1": rb"[A-Z0-9]{50,}",
    b"eyJ": rb"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
    # A private key in base64 once more: "-----BEGIN ", and soon "PRIVATE KEY" in one of its three alignments.
    b"LS0tLS1CRUdJTi": rb"[A-Za-z0-9]{0,16}(?:UFJJVkFURSBL|BSSVZBVEUgS|QUklWQVRFIE)[A-Za-z0-9+/=]{40,}",
    # Hashes of passwords, which can be cracked.
    **dict.fromkeys([b"$2a$", b"$2b$", b"$2y$"], rb"[0-9]{2}\$[A-Za-z0-9./]{53}"),
    **dict.fromkeys([b"$1$", b"$5$", b"$6$", b"$y$", b"$apr1$"], rb"(?:[\w./=]{1,40}\$){1,2}[A-Za-z0-9./]{22,}"),
    b"$argon2": rb"\w{1,2}\$[\w=,$]{10,40}\$[\w+/]{8,}\$[\w+/]{16,}",
    b"pbkdf2_sha": rb"[0-9]{1,3}\$[0-9]{1,9}\$\w{1,40}\$[\w+/=]{20,}",
}

_ARGUMENT = rb"""(?:'([^'"\n]{1,256})'|"([^"\n]{1,256})"|(?!-)([^\s"'`]{1,512}))"""
_NEXT = rb"""(?: ++|=|["'], ?(?=["']))"""  # to the next word of a command line, or of a list of arguments
_SQL = rb"""(?:'((?:[^'"\n]|''){1,256})'|"([^'"\n]{1,256})"(?=;))"""
_DATABASES = b"postgres:// postgresql:// psycopg2:// mysql:// mariadb:// mssql:// mongodb:// +srv://".split()

_BEGIN = rb"BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}|Private-Lines: [0-9]"
_END = rb"-{4,5} ?END |Private-MAC: "
_BASE64 = rb"(?:[A-Za-z0-9+/=]++|\\/|\\u00(?:2[bB]|3[dD]))"
_BREAK = rb"(?:(?:\\++[nr]|[ \t]|&#1[03];|#012)++)"  # between the lines of a key that is written on one line
_BODY = rb"(?<!\\)(?<!\\u)(?<!\\u.)(?<!\\u..)(?<!\\u...)(?=[A-Za-z0-9+/\\]{32})%s++" % _BASE64
_REST = rb"(?:%s(?:(?=[A-Za-z0-9+/\\]{32})%s++|%s++(?=%s?(?:=|-{4}))))*+" % (_BREAK, _BASE64, _BASE64, _BREAK)
_WORD = rb"[A-Z]?[a-z]+$|=+$"
_PATIENCE = 10  # lines between those of a key: its headers, or other lines of a log


_DATABASES += b"psycopg:// asyncpg:// redis:// rediss:// amqp:// amqps://".split()
_USER = rb"""["']?[^\s:"']{1,128}+:([^\s"']{1,256})"""


def _option(commands: bytes, flag: bytes, value: bytes = _NEXT + _ARGUMENT) -> dict[bytes, bytes]:
    """Rows for commands with an option that takes a secret. No search runs on past the next use of the command."""
    between = rb"""(?<![\w.-]%s.)(?:(?!%s)(?:[^\n|;&]|(?<=\\)\n)){0,400}?(?<=[\s"'])(?-i:%s)%s"""
    return {
        command + end: between % (re.escape(command), re.escape(command + end), flag, value)
        for command in commands.split()
        for end in (b" ", b'"', b"'", b"\\")
    }


# An anchor in lower case, and what follows it in any case. The group that matches is the secret.
_PLACES: list[dict[bytes, bytes]] = [
    {  # addresses
        # A password may hold a slash, but then what stands before it must not be a host's port.
        b"://": rb"""[^\s:/,"'<>\[]{0,128}+:(?![0-9]{1,5}+[?#,;/|]|[$%{][^\s/@]{0,40}+/)([^\s"'<>]{1,256}?)@"""
        rb"""(?=[\w.${}\[\]%-]*+(?:[/?,:\s"'`<>)\\;|]|$))(?![^\s"'/?,]{0,64}@)"""
        rb"|(?P<random>[\w-]{16,256}+)@",  # a token in place of the user
        # A database's address has no @ in its path, so there even that is a password.
        **dict.fromkeys(_DATABASES, rb"""[\w.-]{0,64}+:([0-9]{1,5}+[/?#][^\s"'<>@,=]{0,256}+=*+)@(?=[a-z0-9])"""),
        # ODBC's way to quote. One word in braces is more often a template's variable.
        **dict.fromkeys([b";pwd={", b";password={"], rb"(?![a-z_.]++[0-9]?[}\[(]|\{)((?:[^}\s\"]|\}\}){4,256}+)\}"),
        b"jdbc:oracle:": rb"\w{3,4}:\w{1,64}/([^\s\"'@]{1,128})@",
        b"hooks.slack.com/": rb"(?:services|workflows|triggers)/([\w/]{20,})",
        b"/api/webhooks/": rb"[0-9]{1,24}/([\w-]{20,})",
        b"/incomingwebhook/": rb"([\w/-]{30,})",
        b"api.telegram.org/bot": rb"([0-9]{6,12}:[\w-]{30,})",
        **dict.fromkeys(
            [b"?sig=", b"&sig=", b";sig=", b"signature=", b"?key=", b"&key="], rb"(?P<random>[\w%+/-]{1,2048}+=*+)"
        ),
    },
    {  # headers
        b"authorization": rb"""["'\]]{0,2} ?[:=,]>? {0,4}["']?(?:bearer|basic|token|apikey|bot|ntlm|negotiate) """
        rb"""(?![a-z]++(?-i:(?<=[a-z]{8}))\b)([\w.~+/=:-]{8,})""",
        b"bearer ": rb"(?P<random>[\w.~+/=-]{16,})",
        b'"auth"': rb': ?"(?![a-z]++(?-i:(?<=[a-z]{8}))")((?:[a-z0-9+/]{4}){3,}+(?:[a-z0-9+/=]{4})?)"',  # Docker
    },
    _option(b"curl", rb"-u|--user|-U|--proxy-user", rb"""(?:[ =]|["'], ?)?""" + _USER),
    _option(b"mysql mysqldump mysqladmin mariadb mariadb-dump", b"-p", _ARGUMENT),
    _option(b"sshpass", b"-p", _NEXT + b"?" + _ARGUMENT),
    _option(b"login mongo mongosh mongodump mongorestore", b"-p"),  # docker, podman, az, oc, helm
    _option(b"redis-cli", b"-a"),
    _option(b"sqlcmd ipmitool mosquitto_pub mosquitto_sub zip", b"-P"),
    _option(b"ldapsearch ldapadd ldapmodify", b"-w"),
    _option(b"smbclient", b"-U", rb""" ?["']?[^\s%]{1,64}%([^\s"']{1,256})"""),
    {  # other commands
        b" pass:": rb"""(?<=[nts] pass:)([^\s"']{1,256})""",  # openssl -passin, -passout and -pass
        b"htpasswd -": rb"[a-z]{0,3}b[a-z]{0,3} \S{1,200} \S{1,64} " + _ARGUMENT,
        b"echo ": rb"""["']?[\w.-]{1,32}:([^\s"']{1,256})["']? ?\| ?(?:sudo )?chpasswd""",
        b"vault login ": rb"(?P<random>[\w.-]{16,256}+)",
        b"sqlplus ": rb"(?:-\w )?\w{1,64}/([^\s\"'@]{1,128})",
        b"convertto-securestring ": rb"""(?:-string )?(?=["'])""" + _ARGUMENT,
    },
    {  # SQL and code
        b"identified ": rb"(?:with \w{1,40} )?by (?:password )?" + _SQL + rb"(?!\.|, [a-z]| (?-i:[a-z]))",
        b"set password ": rb"(?:for \S{1,100} )?= ?(?:password\()?" + _SQL,
        b"password '": rb"""((?:[^'"\s]|''){1,256})'(?=[;"]| (?-i:[A-Z]{2})| (?:login|valid|create|super)|\r?$)""",
        **dict.fromkeys([b"auth=(", b"basicauth(", b".login("], rb"""["'][^"'\n]{1,128}["'], ?(?=["'])""" + _ARGUMENT),
    },
    {  # files and logs
        b"login ": rb"\S{1,128}+\s{1,16}password (\S{1,256})(?=\r?$)",  # .netrc
        **dict.fromkeys([b"requirepass ", b"masterauth "], _ARGUMENT + rb"(?=\r?$)"),
        b"userpassword:: ": rb"([a-z0-9+/]{8,}+=*+)",  # LDIF
        **dict.fromkeys([b"unseal key ", b"recovery key "], rb"[0-9]{1,3}: (?P<random>[a-z0-9+/]{16,}+=*+)"),  # Vault
        b"enable secret ": rb"(?<![^\n].{14})(?:[0-9] )?(\S{4,256})(?=\r?$)",  # Cisco
        b"snmp-server community ": rb"(?!public|private)(\S{1,256}) r[ow]\b",
        b"client-key-data": rb"\"?: \"?([a-z0-9+/=]{40,})",
        b"temporary password is generated for ": rb"\S{1,128}: (\S{1,128})",
    },
]

_GO_LOGIN = rb"""(?:^|[\s"'=(])[\w.-]{1,64}:([^\s"']{1,128})\Z"""  # before @tcp( in an address for Go's MySQL driver
_PGPASS = rb"(?m)^[-+]?(?![0-9]+:)[\w.*/-]+:(?:[0-9]{4,5}|\*):(?![0-9]+:)[\w*-]+:[\w.@*-]+:((?:[^\s:\\]|\\.)+)\r?$"
_COOKIE = rb"(?i)[ \"';][\w.-]{0,40}?(?:sess|sid|auth|token|jwt|remember)[\w.-]{0,40}+=([\w%.+/=:-]{16,})"


def _token(prefix: bytes, rest: bytes, text: SearchText, start: int, end: int) -> Iterable[Span]:
    before = text.data[max(0, start - 3) : start]
    if not text.data.startswith(prefix, start) or regex(rb"(?<!\\)(?<!%[0-9A-F])[\w-]\Z").search(before):
        return ()  # a token starts a word, or follows an escape
    match = regex(rest).match(text.data, end)
    is_real = match and len(set(match[0][-16:])) > 3 and b"MASKED_" not in match[0]  # unlike ghp_xxxx in a manual
    return [(start, match.end())] if match and is_real else ()


def _place(pattern: bytes, text: SearchText, start: int, end: int) -> Iterable[Span]:
    if not (match := regex(pattern).match(text.data, end)):
        return ()
    first, last = text.confined(start, match.span(match.lastindex or 0))
    value = text.data[first:last]
    if match.lastgroup == "random" and not (len(value) >= 16 and names.looks_random(value)):
        return ()
    # After `docker run --name mongo`, -p publishes a port.
    return () if names.is_stand_in(value) or regex(rb"[0-9.]+(?::[0-9]+)+$").match(value) else [(first, last)]


def _go_login(text: SearchText, start: int, end: int) -> Iterator[Span]:
    match = regex(_GO_LOGIN).search(text.data, max(0, start - 200), start)
    if match and not names.is_stand_in(match[1]):
        yield text.confined(start, match.span(1))


def _pgpass(text: SearchText, start: int, end: int) -> Iterator[Span]:
    first, last = text.line(start)
    if last - first < 400 and (match := regex(_PGPASS).match(text.data, first)) and not names.is_stand_in(match[1]):
        yield match.span(1)


def _cookies(text: SearchText, start: int, end: int) -> Iterator[Span]:
    if header := regex(rb"""(?i)["']?: ?["']?(?:(?!cookie["']?:)[^\n"']){0,4000}+""").match(text.data, end):
        cookies = regex(_COOKIE).finditer(text.data, *header.span())
        yield from (cookie.span(1) for cookie in cookies if not names.is_stand_in(cookie[1]))


RULES: list[tuple[bytes, Rule]] = [
    *((prefix.lower(), partial(_token, prefix, rest)) for prefix, rest in _TOKENS.items()),
    *((anchor, partial(_place, b"(?im)" + pattern)) for kind in _PLACES for anchor, pattern in kind.items()),
    *((anchor, _go_login) for anchor in (b"@tcp(", b"@unix(")),
    *((port, _pgpass) for port in (b":543", b":6432:", b":6543:", b":25060:", b":*:")),
    (b"cookie", _cookies),
]


# The one finder of private keys. Each line of a key gets a placeholder, whatever a log has put around it.


class PrivateKeys:
    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self.further_lines: set[bytes] = set()  # in the last block: those after a key's first, which do not count
        self._patience = 0
        self._sign = b""  # of a diff, which is no part of the key although `+` is base64
        self._margins: tuple[bytes, bytes] | None = None  # what stood before and after the last line of the key

    def mask(self, data: bytes) -> bytes:
        self.further_lines = set()
        if not self._patience and b"PRIVATE KEY" not in data and b"Private-Lines" not in data:
            return data
        return replace(data, self._find(data), self._hide)

    def _find(self, data: bytes) -> Iterator[Span]:
        start = end = 0
        while start < len(data):
            if not self._patience:
                if not (begin := regex(_BEGIN).search(data, start)):
                    return
                start, self._patience, self._margins = begin.end(), _PATIENCE, None
                self._sign = b"+" if data.endswith(b"+-----", 0, begin.start()) else b""
            if start >= end:
                end = line_end(data, start)
            closing = regex(_END).search(data, start, end)
            is_first = not self._margins
            spans = list(self._body(data, start, closing.start() if closing else end))
            self.further_lines.update(data[first:last] for first, last in spans[is_first:])
            yield from spans
            self._patience = 0 if closing else _PATIENCE if spans else self._patience - 1
            start = closing.end() if closing else end

    def _body(self, data: bytes, start: int, stop: int) -> Iterator[Span]:
        """The parts of the key on one line."""
        start += len(self._sign) if data.startswith(self._sign, start) else 0

        def margins(match: re.Match[bytes]) -> tuple[bytes, bytes]:
            return data[max(start, match.start() - 3) : match.start()], data[match.end() : match.end() + 1]

        # A container's id is long too, but in one case, and a path has few capitals.
        runs = regex(_BODY + _REST).finditer(data, start, stop + 4 if data.startswith(b"-", stop) else stop)
        parts = [run for run in runs if len(regex(rb"[A-Z]").findall(run[0][:64])) >= 6 and not run[0].isupper()]
        if parts:
            self._margins = margins(parts[0])
        elif self._margins:  # the last line is short, so it is known only by standing where the others stood
            runs = regex(rb"[A-Za-z0-9+/=]{4,}+(?!_)").finditer(data, start, stop)
            places = (self._margins, (self._margins[0], b""))
            parts = [run for run in runs if margins(run) in places and not regex(_WORD).match(run[0])]
        return (part.span() for part in parts)
