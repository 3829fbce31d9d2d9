"""Who may read the web port, and its probes."""

import asyncio
import logging
from base64 import b64encode

import pytest

from tests.build import node, pods, pool
from tests.control.harness import World
from tests.web.harness import running, site, virtual
from tonnage.app import probes
from tonnage.model.errors import InputError
from tonnage.web.access import TokenFile
from tonnage.web.site import Role, Standing

PROBES = ("/healthz", "/readyz", "/health-check")
GUARDED = ("/", "/metrics", "/api/decisions", "/api/nodes", "/ws/v1/partitions", "/ws/v1/metrics")


def basic(password):
    return "Basic " + b64encode(f"anyone:{password}".encode()).decode()


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("s3cret:one\n")
    return tmp_path / "token"


@virtual
async def test_all_but_the_probes_need_the_token(token_file):
    async with running(World(node("n")), token_file=token_file) as web:
        await asyncio.sleep(1)
        assert [await web.status(path) for path in PROBES] == [200] * 3
        for path in GUARDED:
            refusal = await web.ask(path)
            assert (refusal.status, refusal.headers["WWW-Authenticate"][:5]) == (401, "Basic")
            assert await web.status(path, Authorization="Bearer s3cret:one") == 200
        assert await web.status("/", Authorization=basic("s3cret:one"), Host="tonnage.example") == 200
        for wrong in ("Bearer", "Bearer s3cret", "s3cret:one", "Basic !", "Bearer é", basic(""), basic("x")):
            assert await web.status("/metrics", Authorization=wrong) == 401


@virtual
async def test_a_rotated_token_counts_at_once_and_a_missing_one_admits_nobody(token_file):
    async def statuses():
        offers = ("Bearer s3cret:one", "Bearer s3cret-two", "Bearer")
        return [await web.status("/metrics", Authorization=each) for each in offers]

    async with running(World(), token_file=token_file) as web:
        token_file.write_text("s3cret-two")
        assert await statuses() == [401, 200, 401]
        token_file.write_text("")
        assert await statuses() == [401] * 3
        token_file.unlink()
        assert await statuses() == [401] * 3
        token_file.write_text("s3cret:one")
        assert await statuses() == [200, 401, 401]


@virtual
async def test_a_malformed_request_leaves_no_token_in_the_log(token_file, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tonnage"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    async with running(World(), token_file=token_file) as web:
        with asyncio.get_running_loop().on_the_wire():
            reader, writer = await asyncio.open_connection("127.0.0.1", web.port)
            writer.write(b"GET / HTTP/1.1\r\nAuthorization Bearer s3cret:one\r\n\r\n")
            assert b" 400 " in await reader.read()
            writer.close()
            await writer.wait_closed()
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    "content", [b"abc", b"abc\r\n", b"\xef\xbb\xbfabc\n", b"\n abc \n\n", "abc\r\n".encode("utf-16")]
)
def test_a_token_file_may_be_saved_in_any_usual_way(token_file, content):
    token_file.write_bytes(content)
    assert TokenFile(str(token_file)).admits("bearer abc")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read"),
        (b" \n", "is empty"),
        (b"s3cret\ntwo", "one word"),
        (b"s3cret" * 999, "one word"),
    ],
    ids=["missing", "empty", "two lines", "too long"],
)
def test_a_bad_token_file_is_refused_without_being_shown(tmp_path, content, problem):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    with pytest.raises(InputError, match=f"--web-token-file.*{problem}") as refusal:
        TokenFile(str(tmp_path / "token"))
    assert "s3cret" not in str(refusal.value)


@virtual
async def test_on_loopback_it_answers_only_to_local_names():
    async with running(World()) as web:
        for host in ("localhost:1", "LOCALHOST", "127.0.0.1:8085", "[::1]:8085"):
            assert await web.status("/metrics", Host=host) == 200
        for host in ("other.example", "localhost.other.example:8085", "127.0.0.1.other.example", "[", ""):
            assert await web.status("/metrics", Host=host) in (400, 403)
        assert await web.status("/healthz", Host="other.example") == 200


@virtual
async def test_it_only_reads_and_every_answer_is_hardened():
    async with running(World(node("n"))) as web:
        await asyncio.sleep(1)
        for method in ("POST", "PUT", "DELETE", "OPTIONS"):
            assert await web.status("/ws/v1/validate-conf", method) == 405
        for path in ("/", "/metrics", "/ws/v1/partition/default/nodes", "/missing"):
            answer, head = await web.ask(path), await web.ask(path, "HEAD")
            assert (head.status, head.body) == (answer.status, b"")
            assert answer.headers["X-Content-Type-Options"] == "nosniff"
            assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize(
    ("role", "synced", "liveness_fault", "statuses"),
    [
        (Role.ACTIVE, True, "", [200, 200, 200]),
        (Role.ACTIVE, False, "", [200, 503, 200]),
        (Role.ACTIVE, True, "stuck", [500, 200, 500]),
        (Role.STANDBY, False, "", [200, 200, 200]),
        (Role.PAUSED, True, "", [200, 200, 200]),
        (Role.SHADOW, True, "", [200, 200, 200]),
        (Role.STALE, True, "", [200, 503, 200]),
    ],
)
@virtual
async def test_probes(role, synced, liveness_fault, statuses):
    hub = World().controller.hub
    if synced:
        hub.synced.set()
    async with site(hub, standing=lambda: Standing(role), liveness_fault=lambda: liveness_fault) as web:
        assert [await web.status(path) for path in PROBES] == statuses


@virtual
async def test_decisions_come_newest_first_and_can_be_narrowed():
    async def ask(query):
        return (await web.json(f"/api/decisions?{query}"))["decisions"]

    async with running(World(pool(), pods("p", 3))) as web:
        await asyncio.sleep(200)
        every = await ask("")
        assert [each["kind"] for each in every] == ["bound"] * 3 + ["bought"]
        assert await ask("kind=bought&kind=removed") == every[3:]
        assert await ask("limit=1") == await ask("after=3") == every[:1]
        assert [each["subject"] for each in await ask("subject=default/p-1")] == ["default/p-1"]
        for bad in ("kind=sold", "limit=-1", "limit=x", "after=" + "9" * 5000):
            assert await web.status(f"/api/decisions?{bad}") == 400
        assert await web.status("/api/shadow") == 404


@virtual
async def test_callers_who_never_hang_up_make_room_for_the_next(token_file, monkeypatch):
    monkeypatch.setattr(probes, "MOST_CONNECTIONS", 3)
    async with running(World(), token_file=token_file) as web:
        with asyncio.get_running_loop().on_the_wire():
            callers = [await asyncio.open_connection("127.0.0.1", web.port) for _ in range(10)]
        assert await web.status("/healthz") == 200
        assert callers[0][0].at_eof()
        assert not callers[-1][0].at_eof()
        for _, writer in callers:
            writer.close()
