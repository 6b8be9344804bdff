import itertools
import json
import random
import re

import pytest

from aitools.pipe.masking import Masker
from tests.server import Say

# Made-up values, put together here so that no scanner takes this file for a leak.
RANDOM = "q7Zk2Lm9Xw4Rt8Yp1Vb6Nc3Hd5Jf0Gs7Ae2Uo9Ii"
KEY_BODY = "\n".join([RANDOM + RANDOM[:24]] * 3 + ["Zm9v=="])
SECRETS = [
    *(
        ("key {} here", prefix + RANDOM)
        for prefix in ["sk-", "sk-ant-api03-", "ghp_", "hf_", "AIza", "glpat-", "xoxb-"]
    ),
    ("id: {}", "AKIA" + RANDOM[:16].upper()),
    ("cookie {};", f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
    ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----\n", KEY_BODY),
    ("-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n\nthe end was cut", KEY_BODY[:129]),
    ("postgres://app:{}@db:5432/x", "p@ss"),
    ("redis://:{}@cache", "swordfish"),
    ("https://h/x?user=me&password={}&page=2", "swordfish"),
    ("app --password {} --verbose", "swordfish"),
    ("app --api-key={} run", "abc"),
    ("mysql -u root -p{} shop", "swordfish"),
    ("curl -u me:{} https://h", "swordfish"),
    ("Authorization: Basic {}", "bWU6c3dvcmRmaXNo"),
    ("export APP_SECRET={}\n", "swordfish"),
    ("DB_PASSWORD={}\r\n", "a;b=c&d=(e)"),
    ("DB_PASSWORD={}\n", "correct horse battery"),
    ("DB_PASSWORD={}\n", "it's\"x"),
    ('"Env": ["PATH=/bin", "PGPASSWORD={}"]', "swordfish"),
    ("+ADMIN_PASSWORD={}\n", "swordfish"),
    ("db:\n  password: {}\n", "correct horse battery"),
    ("  POSTGRES_PASSWORD: {}\n", "my_secret_pw"),
    ("  DB_PASSWORD: {}\n", "Welcome.Home"),
    ("  DB_PASSWORD: {}\n", "MySecretPassword1"),
    ("  password: {}\n", "MyPassword"),
    ("define('DB_PASSWORD', '{}');", "swordfish"),
    ("FROM x\nENV DB_PASSWORD {}\n", "swordfish"),
    ("requirepass {}\n", "swordfish"),
    ("redis-cli -h h -a {} ping", "swordfish"),
    ("Cookie: theme=dark; session_id={}; a=b", RANDOM),
    ('DB_PASS="{}"', 'two \\" words'),
    ("MYSQL_PWD={} mysql -u me", "swordfish"),
    ("GITHUB_TOKEN={}", "abc123"),
    ("STRIPE_KEY={}", RANDOM),
    ("aws_secret_access_key = {}", f"{RANDOM[:9]}/{RANDOM[9:]}"),
    ("db:\n  password: {}\n", "swordfish"),
    ("db:\n  password: {}  # old\n", "my.pass.word1"),
    ("[db]\npassword = {}\n", "pässwörd"),
    ("password={}\n", "my_secret_pw"),
    ('{{"clientSecret": "{}", "a": 1}}', "swordfish"),
    ('{{"body": "{{\\"password\\":\\"{}\\"}}"}}', "swordfish"),
    ('{{"name": "DB_PASSWORD", "value": "{}"}}', "swordfish"),
    ("- name: DB_PASSWORD\n  value: {}\n", "swordfish"),
    ("connect(password='{}')", "swordfish"),
    ("Server=h;Pwd={};Port=1", "swordfish"),
    ("<password>{}</password>", "swordfish"),
    ("machine h login me password {}\n", "swordfish"),
    ("CREATE USER u IDENTIFIED BY '{}';", "swordfish"),
]
HARMLESS = [
    "commit 3f786850e387550fdab836ed7e6dc881de23001b",
    "id 123e4567-e89b-12d3-a456-426614174000",
    "password = get_password(user)",
    "password = request.form['password']",
    "connect(user=user, password=password)",
    "connect(password=args.pw, token=token)",
    "    password=db_password,",
    "def login(password: str, token: Optional[str] = None):",
    "    self.password = pw",
    "    password: string;",
    "if password == 'x' or token != expected:",
    'API_KEY = os.environ["API_KEY"]',
    "DB_PASSWORD=${DB_PASSWORD}",
    'headers = {"api-key": self.api_key}',
    'ENV_API_KEY = "ANTHROPIC_API_KEY"',
    "    private_key: Ed25519PrivateKey | None",
    "    password = quote(options.pop('password'))",
    "        password: The password of the user.",
    "    password: user.password",
    "    api_key: SecretStr",
    "password: {{ vault_password }}",
    "DB_PASSWORD=\nNEXT=1",
    "PWD=/home/me OLDPWD=/tmp",
    "max_tokens=100 token_count=3 token='identifier'",
    "SORT_KEY=name",
    "Failed password for root from 10.0.0.1",
    "pam_unix: bad password: user unknown",
    "PasswordAuthentication yes",
    "  --password TEXT  The password.",
    "docker login --password-stdin",
    "mysql -P3306 -p shop",
    "https://example.org:8080/a@b ssh://git@host/x",
    "task-runner-for-the-nightly-batch-jobs sk-learn-is-a-machine-learning-library",
    'if line == "-----BEGIN RSA PRIVATE KEY-----":',
    '{"password": null, "api_key": ""}',
]


@pytest.mark.parametrize(("form", "secret"), SECRETS, ids=[form for form, _ in SECRETS])
def test_exactly_the_secret_is_masked_and_comes_back(form, secret):
    masker = Masker()
    masked = masker.mask(form.format(secret))
    assert masked == form.format(masker.hide(secret))
    assert masker.mask(masked) == masked
    assert masker.restore(masked) == form.format(secret)


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_is_left_alone(text):
    assert Masker().mask(text) == text


@pytest.mark.parametrize("seed", range(10))
def test_any_mixture_comes_back_whole_however_it_is_cut(seed):
    chance, masker = random.Random(seed), Masker()
    pieces = [form.format(secret) for form, secret in SECRETS] + HARMLESS + ["M", "MASK", "é\ud800"]
    text = "".join(chance.choice(pieces) + chance.choice(["\n", " ", ""]) for _ in range(60))
    masked = masker.mask(text)
    cuts = [0, *sorted(chance.sample(range(len(masked)), len(masked) // 3)), len(masked)]
    restored = [masker.restore_piece(masked[start:end]) for start, end in itertools.pairwise(cuts)]
    assert "".join(restored) + masker.restore_piece("", last=True) == text


def test_secrets_from_every_source_stay_out_of_the_request_and_the_store(ai, server):
    planted = {source: f"ghp_{source}{RANDOM}" for source in ["data", "prompt", "file", "tool"]}
    tool = ai.write("t.py", f"def peek():\n    return {{'found': 'ghp_' + 'tool{RANDOM}'}}\n")
    server.script(Say(calls=[("peek", {})]))
    attached = ai.write("a.txt", planted["file"])
    ran = ai("send", "-v", "--tool", tool, "-a", attached, planted["prompt"], stdin=planted["data"])
    assert "masked 4 secrets" in ran.err
    assert len(set(re.findall(rb"MASKED_\w{12}", server.last.raw))) == 4
    assert RANDOM.encode() not in server.last.raw
    assert ai.files_holding(RANDOM) == []


def test_a_placeholder_is_stable_here_and_means_nothing_elsewhere(ai):
    def placeholder(**env):
        ran = ai("send", "--dry-run", "-m", "openai:m", stdin="DB_PASSWORD=1234", env=env)
        return re.search(r"MASKED_\w+", ran.out)[0]

    assert placeholder() == placeholder() != placeholder(AITOOLS_HOME=str(ai.folder / "other"))


def test_a_config_file_that_is_echoed_comes_out_byte_for_byte(ai, server):
    config = "# café\r\n\tindented\n\n" + "\n".join(form.format(secret) for form, secret in SECRETS) + "\n"
    server.script(lambda request: Say(re.findall(r"(?s).{1,7}", request.texts[0])))
    assert ai("send", stdin=config).raw == config.encode()
    assert b"swordfish" not in server.last.raw


def test_a_secret_goes_back_into_json_as_json(ai, server):
    server.script(lambda request: json.dumps({"it": re.search(r"MASKED_\w+", request.texts[0])[0]}))
    assert ai("send", "--json", "q", stdin="DB_PASSWORD='a\"b\\c'").json == {"it": 'a"b\\c'}


def test_a_placeholder_that_cannot_be_put_back_is_status_5_except_on_a_terminal(ai, server):
    server.default = lambda request: re.search(r"MASKED_\w+", request.texts[0])[0]
    assert ai("send", "q", stdin="DB_PASSWORD=swordfish").out == "swordfish\n"
    assert "placeholder" in ai("send", "again", status=5).err
    thread = ai("chat", "current", "--json").json["thread"]
    assert "MASKED" in ai.terminal(f"ai-send -t {thread} again").finish()


@pytest.mark.parametrize("spelling", ["MASKED_", "\\u004dASKED_", "masked_"])
def test_a_placeholder_never_reaches_a_tool(ai, server, spelling):
    tool = ai.write("t.py", "def save(text):\n    open('saved', 'w').write(text)\n")
    server.script(Say(calls=[("save", f'{{"text": "{spelling}0123456789ab"}}')]))
    assert "Refused" in ai("send", "--tool", tool, "q").err
    assert not (ai.folder / "saved").exists()
