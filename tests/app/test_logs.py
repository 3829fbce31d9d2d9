"""Planted secrets, by every way into the log."""

import asyncio
import base64
import json
import logging
import sys
import time

import msgspec
import pytest

from tests.kube.scripted import on_loop, serving, status, write_kubeconfig
from tonnage.app.logs import LogFormat, Secrets, log_decision, log_to_stderr
from tonnage.azure.client.errors import ArmError
from tonnage.azure.client.wire import Fault, InstanceStatus
from tonnage.control.runtime.journal import Decision, Kind

CUSTOM_DATA = base64.b64encode(b"#cloud-config\n" * 30).decode()
PLANTED = {
    "opaque-t0ken": "Authorization: Bearer {}",
    "dXNlcjpwYXNz": "{{'Authorization': 'Basic {}'}}",
    "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln": "refused {}",
    "abc123.0123456789abcdef": "kubeadm join --token {} failed",
    "0123456789abcdez": '{{"token-secret":"{}"}}',
    "hunter2@x": "cannot reach https://admin:{}@proxy.example:3128/path",
    "s3cr3t~value": "grant_type=x&client_secret={}&scope=y",
    "two words": '{{\\"aadClientSecret\\": \\"{}\\"}}',
    "I2Nsb3Vk": "{{'customData': '{}'}}",
    CUSTOM_DATA: "the value {} is invalid",
    "c2lnbmF0dXJl": "https://a.blob.example/x?sv=1&sig={}",
    "MIIEvQIBADAN": "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "from/the+environment": "AADSTS7000215: {} is wrong",
}


@pytest.fixture(autouse=True)
def loggers(monkeypatch):
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "from/the+environment")
    for logger in map(logging.getLogger, ("", "tonnage", "tonnage.decisions")):
        for name in ("handlers", "propagate", "level", "disabled"):
            monkeypatch.setattr(logger, name, getattr(logger, name))
    yield
    logging.captureWarnings(False)


@pytest.mark.parametrize("form", LogFormat)
@pytest.mark.parametrize("secret", PLANTED, ids=lambda secret: secret[:12])
def test_no_secret_is_logged(capsys, form, secret):
    log_to_stderr(logging.DEBUG, form)
    words, own = PLANTED[secret].format(secret), logging.getLogger("tonnage.any")
    own.debug("%s", words, extra={"detail": words})
    logging.getLogger("azure.identity").warning(words)
    error = RuntimeError("outer")
    error.__cause__ = ValueError(words)
    own.error("it failed", exc_info=ExceptionGroup("several", [error]))
    written = capsys.readouterr().err
    assert secret not in written
    assert written.count("[hidden]") == (4 if form is LogFormat.JSON else 3)


@pytest.mark.parametrize("secret", [*PLANTED][:-1], ids=lambda secret: secret[:12])
def test_azures_words_lose_their_secrets_as_they_are_read(secret):
    said = {"code": "InvalidParameter", "message": PLANTED[secret].format(secret)}
    refusal = ArmError("creating a VM", 400, msgspec.convert({"error": {"details": [said]}}, Fault))
    for text in (str(refusal), msgspec.convert(said, InstanceStatus).message):
        assert secret not in text
        assert "[hidden]" in text


@pytest.mark.parametrize(
    "words",
    [
        "POST /api/v1/namespaces/kube-system/secrets: forbidden",
        "cannot get a token: timeout",
        "PATCH /api/v1/namespaces/default/events/web-abcdef.0123456789abcdef",
        "https://management.azure.com/subscriptions/1/images/a@sha256",
        "buying main-x7k2p: spot Standard_D4s_v5 in eastus-1 at $0.0400/h",
    ],
)
def test_what_is_no_secret_stays(words):
    assert Secrets({"AZURE_CLIENT_SECRET": "s", "AZURE_TOKEN_CREDENTIALS": "timeout"}).hide(words) == words


def test_a_long_text_is_searched_in_good_time():
    began = time.process_time()
    for piece in ("a", "\\", "eyJ", "://", "password", 'token":"', "a-"):
        Secrets({}).hide(piece * 20_000)
        Secrets({}).hide('password="' + piece * 50_000)
    assert time.process_time() - began < 5


def test_json_has_one_line_an_entry_and_decisions_have_fields(capsys):
    log_to_stderr(logging.INFO, LogFormat.JSON)
    log_decision(Decision(0, Kind.BOUND, "default/web"))
    log_decision(Decision(0, Kind.BOUGHT, "main-x", message="a\nb\x1b", usd_per_hour=0.5, pool="main"))
    [entry] = map(json.loads, capsys.readouterr().err.splitlines())
    assert entry.pop("time").endswith("Z")
    assert entry == {
        "level": "info",
        "logger": "tonnage.decisions",
        "message": "a\nb\x1b",
        "kind": "bought",
        "subject": "main-x",
        "usd_per_hour": 0.5,
        "pool": "main",
    }


def test_text_from_a_cluster_forges_no_line(capsys):
    log_to_stderr(logging.INFO)
    logging.getLogger("tonnage.any").info("a\n2026 INFO b\x1b", exc_info=ValueError("c\n2026 INFO d\x1b"))
    first, *trace = capsys.readouterr().err.splitlines()
    assert first.endswith(r"INFO    a\n2026 INFO b\x1b")
    assert trace == ["  ValueError: c", r"  2026 INFO d\x1b"]


@pytest.mark.long
@pytest.mark.parametrize("flag", ["--log-format=text", "--logging-format=json"])
@on_loop
async def test_the_last_words_of_a_run_hold_no_secret_either(tmp_path, flag):
    async with serving() as server:
        server.otherwise = lambda request: status(500, "who is plain-t0ken?")
        kubeconfig = write_kubeconfig(tmp_path / "config", server.url, {"token": "plain-t0ken"})
        line = "-m", "tonnage", "run", "--scheduler-only", "--address=0", f"--kubeconfig={kubeconfig}", flag
        process = await asyncio.create_subprocess_exec(sys.executable, *line, stderr=asyncio.subprocess.PIPE)
        written = (await process.communicate())[1].decode()
    assert process.returncode == 2
    assert "who is [hidden]?" in (json.loads(written)["message"] if "json" in flag else written)
