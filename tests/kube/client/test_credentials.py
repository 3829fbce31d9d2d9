import asyncio
import base64
import json
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.kube.scripted import on_loop, serving, status, talking, write_kubeconfig
from tests.kube.stage import running, until
from tests.kube.wire import table
from tonnage.kube.client import credentials, login
from tonnage.kube.client.access import Access, proxy_for
from tonnage.kube.client.errors import UnauthorizedError, UnreachableError
from tonnage.kube.client.http import connect
from tonnage.model.errors import InputError

NOWHERE = "https://127.0.0.1:1"  # For configurations that are only read.
EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    """No real kubeconfig or service account is in reach, and nothing may stay in the temporary folder."""
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path / "account")
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(credentials, "_now", lambda: now[0])
    return now


@pytest.fixture
def pair(tmp_path):
    """One certificate that is its own authority, for server and client alike."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("api.test")]), critical=False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "cert").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return tmp_path / "cert", tmp_path / "key"


def shell(script):
    return {"exec": {"apiVersion": EXEC_API, "command": "/bin/sh", "args": ["-c", script]}}


def plugin(folder, **fields):
    """It is found beside the kubeconfig, and its token is the number of its runs."""
    answer = json.dumps(
        {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": fields or {"token": "RUN"}}
    )
    (folder / "answer").write_text(answer)
    (folder / "plugin").write_text(
        '#!/bin/sh\ncd "$HERE"; echo >>runs; sed "s/\\"RUN/\\"$(grep -c "" runs)/" answer'
    )
    (folder / "plugin").chmod(0o700)
    return {
        "exec": {
            "apiVersion": EXEC_API,
            "command": "./plugin",
            "env": [{"name": "HERE", "value": str(folder)}],
        }
    }


async def context_of(kubeconfig=None, context=None):
    async with connect(kubeconfig, context) as client:
        return client.context


def mount_account(folder, monkeypatch, pair):
    (folder / "account").mkdir()
    (folder / "account/token").write_text("first\n")
    (folder / "account/ca.crt").write_bytes(pair[0].read_bytes())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")


@on_loop
async def test_the_flag_wins_then_the_variable_then_the_pod_then_the_home(tmp_path, monkeypatch, pair):
    def config(name):
        return write_kubeconfig(tmp_path / name, NOWHERE, name=name)

    with pytest.raises(InputError, match=r"~/.kube/config: no such file"):
        await context_of()
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path / ".kube/config", NOWHERE, name="home")
    assert await context_of() == "home"
    mount_account(tmp_path, monkeypatch, pair)
    assert await context_of() == "in-cluster"
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{config('first')}:{config('second')}")
    assert await context_of() == "first"
    assert await context_of(context="second") == "second"
    assert await context_of(config("flag")) == "flag"


@on_loop
async def test_a_pods_token_is_read_again_before_it_ends(tmp_path, monkeypatch, pair, clock):
    mount_account(tmp_path, monkeypatch, pair)
    loaded = await credentials.Credentials.load(None, None)
    (tmp_path / "account/token").write_text("second")
    assert (await loaded.fresh()).authorization == "Bearer first"
    clock[0] += credentials.REREAD_S
    assert (await loaded.fresh()).authorization == "Bearer second"


@on_loop
async def test_a_refusal_reloads_a_token_file_once(tmp_path):
    (tmp_path / "token").write_text("old\n")
    async with talking(tmp_path, user={"tokenFile": "token"}) as (server, client):
        (tmp_path / "token").write_text("new\n")
        server.answers += [status(401), {}, status(401), status(401)]
        await client.request("GET", "/x")
        with pytest.raises(UnauthorizedError):
            await client.request("GET", "/x")
    assert [request.token for request in server.requests] == ["old", "new", "new", "new"]


@on_loop
async def test_a_kubeconfig_that_changes_or_breaks_does_not_move_or_stop_the_client(tmp_path, clock, caplog):
    async with talking(tmp_path) as (server, client):
        for url, name in ((server.url, "other"), (NOWHERE, "test")):
            write_kubeconfig(tmp_path / "config", url, {"token": "other"}, name=name)
            clock[0] += credentials.REREAD_S
            await client.request("GET", "/x")
    assert [request.token for request in server.requests] == ["test", "test"]
    assert caplog.text.count("the old ones stay in use") == 2


@on_loop
async def test_many_refused_calls_run_the_plugin_once(tmp_path):
    async with talking(tmp_path, user=plugin(tmp_path)) as (server, client):
        server.otherwise = lambda request: (
            status(401) if request.headers["Authorization"] == "Bearer 1" else {}
        )
        await asyncio.gather(*(client.request("GET", "/x") for _ in range(10)))
    assert {request.token for request in server.requests} == {"1", "2"}


@on_loop
async def test_a_plugins_token_is_kept_until_shortly_before_it_ends(tmp_path, clock):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    async with talking(tmp_path, user=plugin(tmp_path, token="RUN", expirationTimestamp=expiry)) as (
        server,
        client,
    ):
        for clock[0] in (0, 3000, 3590):
            await client.request("GET", "/x")
    assert [request.token for request in server.requests] == ["1", "1", "2"]


@pytest.mark.parametrize("in_mid_start", [False, True])
@on_loop
async def test_cancelling_ends_a_plugin_and_what_it_started(tmp_path, monkeypatch, in_mid_start):
    started, start = tmp_path / "pid", asyncio.create_subprocess_exec

    async def start_slowly(*arguments, **options):
        process = await start(*arguments, **options)
        await asyncio.sleep(0.5 * in_mid_start)
        return process

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start_slowly)
    config = write_kubeconfig(tmp_path / "config", NOWHERE, shell(f"sleep 60 & echo $! >{started}; wait"))
    async with running(context_of(config)):
        child = psutil.Process(int(await until(lambda: started.exists() and started.read_text())))
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@on_loop
async def test_a_plugin_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(login, "PLUGIN_TIMEOUT_S", 0.05)
    with pytest.raises(InputError, match="gave no answer"):
        await context_of(write_kubeconfig(tmp_path / "config", NOWHERE, shell("exec sleep 600")))


@pytest.mark.parametrize("source", ["files", "data", "plugin"])
@on_loop
async def test_client_certificates_work_and_leave_no_key_on_disk(tmp_path, pair, scratch, source):
    certificate, key = (file.read_text() for file in pair)
    encoded = [base64.b64encode(text.encode()).decode() for text in (certificate, key)]
    user = {
        "files": {"client-certificate": "cert", "client-key": "key"},
        "data": {"client-certificate-data": encoded[0], "client-key-data": encoded[1]},
        "plugin": plugin(tmp_path, clientCertificateData=certificate, clientKeyData=key),
    }[source]
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=certificate)
    tls.load_cert_chain(*pair)
    tls.verify_mode = ssl.CERT_REQUIRED
    cluster = {"certificate-authority-data": encoded[0], "tls-server-name": "api.test"}
    async with serving(ssl=tls) as server:
        async with connect(
            write_kubeconfig(tmp_path / "config", server.url, user, cluster=cluster)
        ) as client:
            assert await client.request("GET", "/x") == b"{}"
            assert list(scratch.iterdir()) == []
        async with connect(write_kubeconfig(tmp_path / "config", server.url, user)) as client:
            with pytest.raises(UnreachableError, match="certificate verify failed"):
                await client.request("GET", "/x")


BAD_FILES = {
    "empty": ("", "not a kubeconfig"),
    "a list": ("[1]", "not a kubeconfig"),
    "not YAML": ("users:\n- token: 'SECRET", "not valid YAML at line 2"),
    "no contexts": ("kind: Config", "no context is defined"),
    "no current context": (
        "contexts: [{name: a}, {name: b}]",
        "no current-context is set. Choose one of a, b",
    ),
    "an unknown context": ("{contexts: [{name: a}], current-context: b}", "there is no context 'b'"),
    "an unknown cluster": ("{contexts: [{name: a, context: {cluster: c}}], current-context: a}", "name c"),
}


@table(("text", "cause"), BAD_FILES)
@on_loop
async def test_a_bad_kubeconfig_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        await context_of(str(tmp_path / "config"))
    assert caught.value.file == str(tmp_path / "config")
    assert "SECRET" not in str(caught.value)


BAD_PARTS = {
    "no scheme": ({}, {"server": "127.0.0.1:1"}, "no server address"),
    "no authority file": ({}, {"certificate-authority": "absent"}, "absent"),
    "not base64": ({}, {"certificate-authority-data": "a"}, "certificate-authority-data: not base64"),
    "not PEM": ({}, {"certificate-authority-data": "YWJj"}, "not valid PEM"),
    "impersonation": ({"token": "SECRET", "as": "viewer"}, {}, "impersonation"),
    "a nameless variable": ({"token": "SECRET", "exec": shell("")["exec"] | {"env": [{}]}}, {}, "key name"),
    "no plugin": (
        {"exec": {"apiVersion": EXEC_API, "command": "./absent", "installHint": "Get it"}},
        {},
        "Get it",
    ),
    "a failing plugin": (shell("echo please log in >&2; exit 3"), {}, "status 3: please log in"),
    "a babbling plugin": (shell("echo SECRET"), {}, "printed no ExecCredential"),
    "an empty answer": (shell("""echo '{"status": {}}'"""), {}, "neither a token nor a certificate"),
}


@table(("user", "cluster", "cause"), BAD_PARTS)
@on_loop
async def test_bad_credentials_are_named_with_their_cause(tmp_path, user, cluster, cause):
    with pytest.raises(InputError, match=cause) as caught:
        await context_of(write_kubeconfig(tmp_path / "config", NOWHERE, user, cluster=cluster))
    assert "SECRET" not in str(caught.value)


PROXIES = {
    "by default": ("https://api.example.com", "", "http://proxy"),
    "not for a listed domain": ("https://api.example.com:443", "other, .example.com", None),
    "for a domain that only ends alike": ("https://api.example.com", "ample.com", "http://proxy"),
    "not for a listed range": ("https://10.0.0.1", "10.0.0.0/16", None),
    "never for loopback": (NOWHERE, "", None),
}


@table(("server", "exempt", "proxy"), PROXIES)
def test_the_environments_proxy_is_chosen(monkeypatch, server, exempt, proxy):
    monkeypatch.setenv("https_proxy", "http://proxy")
    monkeypatch.setenv("no_proxy", exempt)
    unset = dict.fromkeys(["context", "authorization", "tls", "server_name", "proxy", "lifetime_s"])
    assert proxy_for(Access(server=server, **unset)) == proxy
