"""The recipe in docs/bulk.md, as written, on two SSH servers that listen on loopback."""

import getpass
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.bulk.replies import by_record, numbers, shout
from tests.server import Say
from tests.shell import BIN

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
MANUAL = Path(__file__).parents[2] / "docs" / "bulk.md"

pytestmark = pytest.mark.skipif(not (SSHD and shutil.which("parallel")), reason="needs sshd and GNU parallel")


def start_host(ai, name, server, password):
    """An SSH server whose sessions have a home of their own, and its entry for the client's configuration."""
    home = ai.folder / name
    provider = {"url": f"{server.root}/{name}/v1"}
    settings = {"version": 1, "params": {"model": "fake:m"}, "providers": {"fake": provider}}
    ai.write(f"{name}/aitools/settings.json", json.dumps(settings), 0o600)
    ai.write(f"{name}/.pgpass", f"*:*:*:*:{password}\n", 0o600)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configuration = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {ai.folder}/key
        AuthorizedKeysFile {ai.folder}/key.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv HOME={home} AITOOLS_HOME={home}/aitools PATH={BIN}:/usr/bin:/bin OLLAMA_HOST={server.root}
    """
    command = [SSHD, "-D", "-e", "-f", ai.write(f"{name}/sshd_config", configuration)]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    if "listening" not in (said := process.stderr.readline()):
        pytest.skip(f"sshd does not start: {said}")
    return process, f"Host {name}\n  Port {port}\n"


@pytest.fixture
def recipe(ai, server, postgres_url):
    url = urlsplit(postgres_url)
    ai.sh("ssh-keygen -q -t ed25519 -N '' -f key")
    ai.write("home/.pgpass", f"*:*:*:*:{url.password}\n", 0o600)
    hosts = [start_host(ai, name, server, url.password) for name in ("host1", "host2")]
    shared = f"""Host *
        HostName 127.0.0.1
        User {getpass.getuser()}
        IdentityFile {ai.folder}/key
        IdentitiesOnly yes
        BatchMode yes
        UserKnownHostsFile {ai.write("known", "* " + (ai.folder / "key.pub").read_text())}
        GlobalKnownHostsFile {os.devnull}
    """
    ai.env["PARALLEL_SSH"] = f"ssh -F {ai.write('ssh_config', ''.join(entry for _, entry in hosts) + shared)}"
    ai.write("titles.txt", numbers(350))
    block = re.search(r"```console\n(\$ export AITOOLS_STORE=.*?)```", MANUAL.read_text(), re.S)[1]
    script = re.sub(r"(?m)^\$ ", "", block)
    yield "set -e\n" + re.sub(r"postgresql://\S+", postgres_url.replace(f":{url.password}@", "@"), script)
    for process, _ in hosts:
        process.terminate()
        process.communicate()


def test_two_hosts_share_the_records_the_chat_and_the_count_of_usage(ai, server, recipe):
    server.default = shout
    ran = ai.sh(recipe)
    assert (ai.folder / "french.txt").read_text() == numbers(350).upper()
    assert {each.path.split("/")[1] for each in server.requests} == {"host1", "host2"}
    assert {each.texts[0] for each in server.requests} == {"Reply with the translation alone."}
    assert re.search(r"fake:m.* 350 ", ran.out)


def test_a_failure_on_one_host_is_the_status_of_the_whole(ai, server, recipe):
    server.default = by_record({"n7": Say("cut", finish="length")})
    assert "line 8: the answer was cut off" in ai.sh(recipe, status=5).err
