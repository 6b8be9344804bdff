"""Some secrets need no name, because their form or their surroundings give them away.

`_TOKENS` lists the vendors' formats, and `_CONTEXTS` lists the spots in addresses, headers, commands and files where
only a secret can stand. Each row of either becomes one of the `RULES`. Private keys cover many lines, so they have a
finder of their own.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from aitools.secrets import names
from aitools.secrets.search import Hide, SearchText, Span, line_end, regex, replace

Rule = Callable[[SearchText, int, int], Iterable[Span]]
"""A Rule takes a text and the start and end of an anchor in it, and gives the secrets that it finds there."""

# This maps each vendor's prefix to a pattern for the rest of its token.
_TOKENS = {
    b"sk-": rb"(?=[\w-]{0,200}?(?:[A-Za-z0-9]{16}|[A-Z][0-9]|[0-9][A-Z]))[\w-]{20,}",  # OpenAI, Anthropic and others
    **dict.fromkeys([b"gsk_", b"github_pat_", b"lin_api_", b"ntn_", b"r8_", b"glsa_", b"lsv2_"], rb"\w{30,}"),
    **dict.fromkeys([b"xai-", b"hf_", b"pplx-", b"npm_", b"sbp_", b"rubygems_"], rb"[A-Za-z0-9]{30,}"),
    **{b"gh%c_" % letter: rb"[A-Za-z0-9]{30,}" for letter in b"pousr"},
    **dict.fromkeys([b"glpat-", b"glrt-", b"gldt-", b"glptt-", b"ya29.", b"dp.pt.", b"dp.st."], rb"[\w.-]{19,}\w"),
    **dict.fromkeys([b"GOCSPX-", b"dckr_pat_", b"sq0atp-", b"sq0csp-", b"tskey-", b"hvs.", b"hvb."], rb"[\w-]{22,}"),
    **dict.fromkeys([b"AIza", b"pypi-AgE", b"xkeysib-", b"nvapi-", b"PMAK-", b"figd_", b"1//0"], rb"[\w-]{35,}"),
    **dict.fromkeys([b"whsec_", b"ATATT3", b"sntrys_", b"sntryu_", b"glc_"], rb"[\w+/=-]{24,}"),
    **dict.fromkeys([b"shpat_", b"shpss_", b"shpca_", b"dapi", b"dop_v1_", b"doo_v1_", b"pul-"], rb"[0-9a-fA-F]{32,}"),
    **dict.fromkeys([b"AKIA", b"ASIA"], rb"[A-Z0-9]{16}\b"),
    **{role + mode: rb"[A-Za-z0-9]{16,}" for role in (b"sk_", b"rk_") for mode in (b"live_", b"test_")},
    b"xox": rb"[abceprs]-[0-9][\w-]{10,}",
    b"xapp-": rb"[0-9]-[\w-]{20,}",
    b"SG.": rb"[\w-]{22}\.[\w-]{43}",
    b"AGE-SECRET-KEY-1": rb"[A-Z0-9]{50,}",
    b"eyJ": rb"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
    # A whole PEM key in base64 starts with "-----BEGIN ", and soon has "PRIVATE KEY" in one of three alignments.
    b"LS0tLS1CRUdJTi": rb"[A-Za-z0-9]{0,16}(?:UFJJVkFURSBL|BSSVZBVEUgS|QUklWQVRFIE)[A-Za-z0-9+/=]{40,}",
    # Hashes of passwords count as secrets, since they can be cracked.
    **dict.fromkeys([b"$2a$", b"$2b$", b"$2y$"], rb"[0-9]{2}\$[A-Za-z0-9./]{53}"),
    **dict.fromkeys([b"$1$", b"$5$", b"$6$", b"$y$", b"$apr1$"], rb"(?:[\w./=]{1,40}\$){1,2}[A-Za-z0-9./]{22,}"),
    b"$argon2": rb"\w{1,2}\$[\w=,$]{10,40}\$[\w+/]{8,}\$[\w+/]{16,}",
    b"pbkdf2_sha": rb"[0-9]{1,3}\$[0-9]{1,9}\$\w{1,40}\$[\w+/=]{20,}",
}

_TOKEN_TAIL = 16  # A manual's ghp_xxxx is told from a real token by this many of its last characters.
_MIN_TAIL_VARIETY = 4  # A real token has at least this many different ones among them.
_MIN_RANDOM_LENGTH = 16  # Signatures and bearer tokens are at least this long.
_GO_LOGIN_REACH = 200  # The longest user and password that `_GO_LOGIN` allows fit in this many bytes.
_MAX_PGPASS_LENGTH = 400  # A longer line is not from .pgpass, and would be read again for each port in it.

_ARGUMENT = rb"""(?:'([^'"\n]{1,256})'|"([^"\n]{1,256})"|(?!-)([^\s"'`]{1,512}))"""  # 'value'  "value"  value
_NEXT_ARGUMENT = rb"""(?: ++|=|["'], ?(?=["']))"""  # This leads from an option to its value, also in a list.
_USER_AND_PASSWORD = rb"""["']?[^\s:"']{1,128}+:([^\s"']{1,256})"""
_ORACLE_LOGIN = rb"""\w{1,64}/(?:"([^"\n]{1,128})"|([^\s"'@]{1,128}))"""  # scott/tiger  scott/"two words"
_SQL_STRING = rb"""(?:'((?:[^'"\n]|''){1,256})'|"([^'"\n]{1,256})"(?=;))"""
_READS_SECRET = rb"(?: secrets? (?:set|put|create) |--password-stdin|passwd --stdin|sudo (?-i:-S) )"  # from its stdin
_DATABASES = (
    b"postgres:// postgresql:// psycopg2:// mysql:// mariadb:// mssql:// mongodb:// +srv://"
    b" psycopg:// asyncpg:// redis:// rediss:// amqp:// amqps://"
).split()


def _option_rows(commands: bytes, flag: bytes, value: bytes = _NEXT_ARGUMENT + _ARGUMENT) -> dict[bytes, bytes]:
    """Return the rows of `_CONTEXTS` for commands whose option `flag` takes a secret."""
    between = (
        rb"(?<![\w.-]%s.)"  # The command is a whole word.
        rb"(?:(?!%s)(?:[^\n|;&]|(?<=\\)\n)){0,400}?"  # Other arguments may follow, up to its end or its next use.
        rb"""(?<=[\s"'])(?-i:%s)%s"""  # Then come the flag and its value.
    )
    return {
        command + end: between % (re.escape(command), re.escape(command + end), flag, value)
        for command in commands.split()
        for end in (b" ", b'"', b"'", b"\\")
    }


# These rows find a secret by what surrounds it. Each maps an anchor, in lower case, to a pattern for what follows it,
# in any case. The group that matches is the secret. A group named `random` counts only if its value looks random.
_CONTEXTS: list[dict[bytes, bytes]] = [
    {  # addresses
        # A password may hold a slash, but then what stands before it must not be a host's port.
        b"://": (
            rb"""[^\s:/,"'<>\[]{0,128}+:"""  # the user
            rb"(?![0-9]{1,5}+[?#,;/|]|[$%{][^\s/@]{0,40}+/)"  # not :8080/ or :${PORT}/
            rb"""([^\s"'<>]{1,256}?)@"""  # the password
            rb"""(?=[\w.${}\[\]%-]*+(?:[/?,:\s"'`<>)\\;|]|$))(?![^\s"'/?,]{0,64}@)"""  # the host, after the last @
            rb"|(?P<random>[\w-]{16,256}+)@"  # or else a token in place of the user
        ),
        **dict.fromkeys(
            _DATABASES,
            rb"""[\w.-]{0,64}+:(?:([0-9]{1,5}+[/?#][^\s"'<>@,=]{0,256}+=*+)"""  # A database's path holds no @,
            rb"""|(?![0-9]++\b|[$%{<])((?:[^\s"'<>@/]{1,64}+ ){1,8}[^\s"'<>@/]{1,64}+))"""  # and drivers take spaces.
            rb"@(?=[a-z0-9])",
        ),
        b"jdbc:oracle:": rb"\w{3,4}:" + _ORACLE_LOGIN + b"@",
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
    _option_rows(b"curl", rb"-u|--user|-U|--proxy-user", rb"""(?:[ =]|["'], ?)?""" + _USER_AND_PASSWORD),
    _option_rows(b"mysql mysqldump mysqladmin mariadb mariadb-dump", b"-p", _ARGUMENT),
    _option_rows(b"sshpass", b"-p", _NEXT_ARGUMENT + b"?" + _ARGUMENT),
    _option_rows(b"login mongo mongosh mongodump mongorestore", b"-p"),  # docker, podman, az, oc, helm
    _option_rows(b"redis-cli", b"-a"),
    _option_rows(b"sqlcmd ipmitool mosquitto_pub mosquitto_sub zip", b"-P"),
    _option_rows(b"ldapsearch ldapadd ldapmodify add-generic-password add-internet-password", b"-w"),
    _option_rows(b"smbclient", b"-U", rb""" ?["']?[^\s%]{1,64}%([^\s"']{1,256})"""),
    {  # other commands
        b" pass:": rb"""(?<=[nts] pass:)([^\s"']{1,256})""",  # openssl -passin, -passout and -pass
        b"htpasswd -": rb"[a-z]{0,3}b[a-z]{0,3} \S{1,200} \S{1,64} " + _ARGUMENT,
        **dict.fromkeys(
            [b"echo ", b"printf "],
            rb"""["']?[\w.-]{1,32}:([^\s"']{1,256})["']? ?\| ?(?:sudo )?chpasswd"""
            rb"""|(?:-n |["']?%s["']? )?""" + _ARGUMENT + rb" ?\|[^\n|;&]{0,200}?" + _READS_SECRET,
        ),
        b"vault login ": rb"(?P<random>[\w.-]{16,256}+)",
        b"sqlplus ": rb"(?:-\w )?'?" + _ORACLE_LOGIN,
        b"convertto-securestring ": rb"""(?:-string )?(?=["'])""" + _ARGUMENT,
    },
    {  # SQL and code
        b"identified ": rb"(?:with \w{1,40} )?by (?:password )?" + _SQL_STRING + rb"(?!\.|, [a-z]| (?-i:[a-z]))",
        b"set password ": rb"(?:for \S{1,100} )?= ?(?:password\()?" + _SQL_STRING,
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

# This matches the user:password before @tcp( in an address for Go's MySQL driver.
_GO_LOGIN = rb"""(?:^|[\s"'=(])[\w.-]{1,64}:([^\s"']{1,128})\Z"""
# This matches host:port:database:user:password, perhaps in a diff.
_PGPASS = rb"(?m)^[-+]?(?![0-9]+:)[\w.*/-]+:(?:[0-9]{4,5}|\*):(?![0-9]+:)[\w*-]+:[\w.@*-]+:((?:[^\s:\\]|\\.)+)\r?$"
_COOKIE_HEADER = rb"""(?i)["']?: ?["']?(?:(?!cookie["']?:)[^\n"']){0,4000}+"""
_SESSION_COOKIE = rb"(?i)[ \"';][\w.-]{0,40}?(?:sess|sid|auth|token|jwt|remember)[\w.-]{0,40}+=([\w%.+/=:-]{16,})"


def _token(prefix: bytes, rest: bytes, text: SearchText, start: int, end: int) -> Iterable[Span]:
    """Find a vendor's token at its prefix, unless it is an example such as ghp_xxxx."""
    before = text.data[max(0, start - 3) : start]
    if not text.data.startswith(prefix, start) or regex(rb"(?<!\\)(?<!%[0-9A-F])[\w-]\Z").search(before):
        return ()  # A token starts a word, or follows an escape such as \n or %20.
    if not (match := regex(rest).match(text.data, end)):
        return ()
    is_real = len(set(match[0][-_TOKEN_TAIL:])) >= _MIN_TAIL_VARIETY and b"MASKED_" not in match[0]
    return [(start, match.end())] if is_real else ()


def _in_context(pattern: bytes, text: SearchText, start: int, end: int) -> Iterable[Span]:
    """Find the secret that a row of `_CONTEXTS` describes, unless it is a stand-in."""
    if not (match := regex(pattern).match(text.data, end)):
        return ()
    first, last = text.confined(start, match.span(match.lastindex or 0))
    value = text.data[first:last]
    if match.lastgroup == "random" and not (len(value) >= _MIN_RANDOM_LENGTH and names.looks_random(value)):
        return ()
    # After `docker run --name mongo`, -p publishes a port.
    return () if names.is_stand_in(value) or regex(rb"[0-9.]+(?::[0-9]+)+$").match(value) else [(first, last)]


def _go_login(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """Find the password in `user:password@tcp(host)`."""
    match = regex(_GO_LOGIN).search(text.data, max(0, start - _GO_LOGIN_REACH), start)
    if match and not names.is_stand_in(match[1]):
        yield text.confined(start, match.span(1))


def _pgpass(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """Find the password on a line of PostgreSQL's .pgpass file, whose port is the anchor."""
    first, last = text.line(start)
    match = regex(_PGPASS).match(text.data, first) if last - first < _MAX_PGPASS_LENGTH else None
    if match and not names.is_stand_in(match[1]):
        yield match.span(1)


def _cookies(text: SearchText, start: int, end: int) -> Iterator[Span]:
    """Find the values of session cookies in a Cookie or Set-Cookie header."""
    if header := regex(_COOKIE_HEADER).match(text.data, end):
        cookies = regex(_SESSION_COOKIE).finditer(text.data, *header.span())
        yield from (cookie.span(1) for cookie in cookies if not names.is_stand_in(cookie[1]))


RULES: list[tuple[bytes, Rule]] = [
    *((prefix.lower(), partial(_token, prefix, rest)) for prefix, rest in _TOKENS.items()),
    *((anchor, partial(_in_context, b"(?im)" + pattern)) for rows in _CONTEXTS for anchor, pattern in rows.items()),
    *((anchor, _go_login) for anchor in (b"@tcp(", b"@unix(")),
    *((port, _pgpass) for port in (b":543", b":6432:", b":6543:", b":25060:", b":*:")),
    (b"cookie", _cookies),
]


_KEY_BEGIN = rb"BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}|Private-Lines: [0-9]"  # PEM or PuTTY
_KEY_END = rb"-{4,5} ?END |Private-MAC: "
_BASE64 = rb"(?:[A-Za-z0-9+/=]++|\\/|\\u00(?:2[bB]|3[dD]))"  # JSON may escape its three signs.
_LINE_BREAK = rb"(?:(?:\\++[nr]|[ \t]|&#1[03];|#012)++)"  # This parts the lines of a key that is written on one line.
# This matches a long run of base64 that does not start inside an escape.
_FIRST_RUN = rb"(?<!\\)(?<!\\u)(?<!\\u.)(?<!\\u..)(?<!\\u...)(?=[A-Za-z0-9+/\\]{32})%s++" % _BASE64
# Each further run on the same line is long too, or else is followed by the padding or the END line.
_FURTHER_RUNS = rb"(?:%s(?:(?=[A-Za-z0-9+/\\]{32})%s++|%s++(?=%s?(?:=|-{4}))))*+" % (
    _LINE_BREAK,
    _BASE64,
    _BASE64,
    _LINE_BREAK,
)
_WORD_OR_PADDING = rb"[A-Z]?[a-z]+$|=+$"  # Where a key's last line would stand, these are not part of it.
_MAX_KEY_GAP = 10  # A key is given up after this many other lines, such as its headers or other lines of a log.
_NEIGHBOUR_BYTES = 3  # So little of a log's prefix is compared, because its time changes from line to line.
_KEY_LINE_LENGTH = 64  # A line of a PEM key is this long.
_MIN_CAPITALS = 6  # Such a line has about 26 capitals, whereas a path or a container's id has few or none.


def ends_within_key(data: bytes, *, starts_within: bool) -> bool:
    """Tell whether a private key has begun and not ended by the end of some lines."""
    begins = [found.end() for found in regex(_KEY_BEGIN).finditer(data)] if b"PRIVATE KEY" in data else []
    return bool(begins or starts_within) and not regex(_KEY_END).search(data, max(begins, default=0))


class PrivateKeys:
    """PrivateKeys gives each line of a private key a placeholder, whatever a log has put around that line."""

    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self.further_lines: set[bytes] = set()  # These lines of the last block do not count as further secrets.
        self._lines_left = 0  # This counts down to giving up the open key. It is 0 outside a key.
        self._diff_sign = b""  # A diff's `+` is no part of the key, although it is valid base64.
        self._neighbours: tuple[bytes, bytes] | None = None  # These stood before and after the key's latest line.

    def mask(self, data: bytes) -> bytes:
        """Return the next block with its keys masked. A key may run on from the previous block."""
        self.further_lines = set()
        if not self._lines_left and b"PRIVATE KEY" not in data and b"Private-Lines" not in data:
            return data
        return replace(data, self._find(data), self._hide)

    def _find(self, data: bytes) -> Iterator[Span]:
        """Yield the runs of base64 between the BEGIN and the END of each key."""
        start = end = 0
        while start < len(data):
            if not self._lines_left:
                if not (begin := regex(_KEY_BEGIN).search(data, start)):
                    return
                start, self._lines_left, self._neighbours = begin.end(), _MAX_KEY_GAP, None
                self._diff_sign = b"+" if data.endswith(b"+-----", 0, begin.start()) else b""
            if start >= end:
                end = line_end(data, start)
            closing = regex(_KEY_END).search(data, start, end)
            is_first = not self._neighbours
            spans = list(self._key_runs(data, start, closing.start() if closing else end))
            self.further_lines.update(data[first:last] for first, last in spans[is_first:])
            yield from spans
            if closing:
                start, self._lines_left = closing.end(), 0
            else:
                start, self._lines_left = end, _MAX_KEY_GAP if spans else self._lines_left - 1

    def _key_runs(self, data: bytes, start: int, stop: int) -> Iterator[Span]:
        """Return the runs of base64 that belong to the key, on the line from `start` to `stop`.

        A long run is known by its look, and the bytes on each side of it are remembered. The key's last line is too
        short for that, so it is known by having the same neighbours.
        """
        start += len(self._diff_sign) if data.startswith(self._diff_sign, start) else 0

        def neighbours(match: re.Match[bytes]) -> tuple[bytes, bytes]:
            return data[max(start, match.start() - _NEIGHBOUR_BYTES) : match.start()], data[
                match.end() : match.end() + 1
            ]

        # In a key on one line, a short last run counts only if the dashes of END follow, so the search must see them.
        end = stop + len(b"----") if data.startswith(b"-", stop) else stop
        runs = regex(_FIRST_RUN + _FURTHER_RUNS).finditer(data, start, end)
        found = [run for run in runs if _has_mixed_case(run[0])]
        if found:
            self._neighbours = neighbours(found[0])
        elif self._neighbours:
            # A run that `_` follows is the start of a name. At the end of the data, a run has no right neighbour.
            runs = regex(rb"[A-Za-z0-9+/=]{4,}+(?!_)").finditer(data, start, stop)
            expected = (self._neighbours, (self._neighbours[0], b""))
            found = [run for run in runs if neighbours(run) in expected and not regex(_WORD_OR_PADDING).match(run[0])]
        return (run.span() for run in found)


def _has_mixed_case(run: bytes) -> bool:
    """Tell whether a long run of base64 mixes its cases as random bytes do."""
    return len(regex(rb"[A-Z]").findall(run[:_KEY_LINE_LENGTH])) >= _MIN_CAPITALS and not run.isupper()
