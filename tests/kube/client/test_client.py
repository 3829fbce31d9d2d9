import asyncio

import pytest
from aiohttp import web

from tests.kube.scripted import hang_up, on_loop, serving, silence, status, talking, write_kubeconfig
from tests.kube.stage import running, until
from tests.kube.wire import table
from tonnage.kube.client import http as client_module
from tonnage.kube.client.errors import (
    ApiError,
    ExpiredError,
    ForbiddenError,
    ThrottledError,
    UnreachableError,
)
from tonnage.kube.client.http import connect, path_of
from tonnage.kube.cluster import KubeCluster
from tonnage.model.errors import InputError
from tonnage.ports.errors import ConflictError, EvictionRefusedError


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client asked to wait, without the wait."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        asked.extend([seconds] if seconds >= 1 else [])
        await sleep(0)

    monkeypatch.setattr(client_module.asyncio, "sleep", record)
    return asked


def throttle(seconds):
    return lambda request: web.Response(
        status=429, text="Too many requests", headers={"Retry-After": seconds}
    )


BUDGET = {"causes": [{"reason": "DisruptionBudget"}]}
REFUSALS = {
    "forbidden": (lambda _: status(403), ForbiddenError, 403),
    "not found": (lambda _: status(404), ConflictError, 404),
    "conflict": (lambda _: status(409), ConflictError, 409),
    "expired": (lambda _: status(410), ExpiredError, 410),
    "a budget": (
        lambda _: status(429, headers={"Retry-After": "10"}, details=BUDGET),
        EvictionRefusedError,
        429,
    ),
    "a wait beyond the budget": (throttle("3600"), ThrottledError, 429),
    "a proxy's page": (lambda _: web.Response(status=502, body=b"<html>\xff</html>"), ApiError, 502),
    "a redirect": (lambda _: web.Response(status=307, headers={"Location": "/login"}), ApiError, 307),
    "a dropped connection": (hang_up, UnreachableError, 0),
}


@table(("answer", "kind", "code"), REFUSALS)
@on_loop
async def test_a_failed_write_is_a_port_error_and_is_not_repeated(tmp_path, answer, kind, code):
    async with talking(tmp_path, answer) as (server, client):
        with pytest.raises(kind, match="POST /x: ") as caught:
            await client.request("POST", "/x", {})
    assert (caught.value.status, len(server.requests)) == (code, 1)


@on_loop
async def test_a_throttled_call_waits_as_long_as_it_is_told(tmp_path, pauses):
    async with talking(tmp_path, throttle("8"), throttle("soon"), {"ok": 1}) as (server, client):
        assert await client.request("POST", "/x", {"a": 1}) == b'{"ok": 1}'
    assert 8 <= pauses[0] <= 10
    assert 1 <= pauses[1] <= 1.25
    assert [request.body for request in server.requests] == [{"a": 1}] * 3


@pytest.mark.parametrize("seconds", ["0", "1", "9"])
@on_loop
async def test_endless_throttling_ends_in_an_error(tmp_path, pauses, seconds):
    async with talking(tmp_path) as (server, client):
        server.otherwise = throttle(seconds)
        with pytest.raises(ThrottledError):
            await client.request("GET", "/x")
    assert len(server.requests) <= 10
    assert sum(pauses) <= client_module.THROTTLE_BUDGET_S


@on_loop
async def test_cancelling_cuts_through_a_throttled_call(tmp_path):
    async with talking(tmp_path, throttle("20")) as (server, client), running(client.request("GET", "/x")):
        await until(lambda: server.requests)
        await client.request("GET", "/other")
    assert [request.path for request in server.requests] == ["/x", "/other"]


@on_loop
async def test_a_server_that_does_not_answer_times_out(tmp_path):
    async with talking(tmp_path, silence) as (_, client):
        with pytest.raises(UnreachableError, match="did not answer in time"):
            await client.request("GET", "/x", timeout_s=0.05)


@on_loop
async def test_names_are_quoted_and_the_servers_own_path_is_kept(tmp_path):
    async with (
        serving() as server,
        connect(write_kubeconfig(tmp_path / "c", f"{server.url}/k8s/c-1/")) as client,
    ):
        await client.request(
            "GET", path_of("v1", "pods", "../a b?", namespace="n", sub="status"), params={"q": "a&b"}
        )
    assert server.requests[0].path == "/k8s/c-1/api/v1/namespaces/n/pods/..%2Fa%20b%3F/status"
    assert server.requests[0].query == {"q": "a&b"}


@on_loop
async def test_the_first_check_names_a_server_that_fails(tmp_path):
    async with talking(tmp_path) as (server, client):
        server.otherwise = hang_up
        with pytest.raises(InputError, match=f"context test: cannot use the API server at {server.url}"):
            await KubeCluster(client).check()
