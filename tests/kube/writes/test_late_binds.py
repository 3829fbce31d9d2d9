"""A bind that the API server is slow to admit, once its sender's term as leader is over."""

import asyncio
import base64
import contextlib
import json
import math
import ssl

import pytest

from tests.kube.scripted import on_loop, serving
from tests.kube.stage import pod, where
from tests.kube.wire import decode
from tonnage.kube.client.errors import ApiError
from tonnage.kube.client.http import connect
from tonnage.kube.client.store import Store
from tonnage.kube.writes.scheduling import bind
from tonnage.ports.fence import Fence
from tonnage.web.tls import issue

HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
SLOW_SECONDS = 2


async def allow_slowly(request):
    review = await request.json()
    await asyncio.sleep(SLOW_SECONDS)
    return review | {"request": None, "response": {"uid": review["request"]["uid"], "allowed": True}}


@contextlib.asynccontextmanager
async def slow_admission(client, folder):
    issued, tls = issue(["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (folder / "pair.pem").write_bytes(issued.cert + issued.key)
    tls.load_cert_chain(folder / "pair.pem")
    async with serving(ssl=tls) as server:
        server.otherwise = allow_slowly
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/binding"]}
        hook = {
            "name": "slow.example.com",
            "clientConfig": {"url": server.url, "caBundle": base64.b64encode(issued.authority).decode()},
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
        }
        await client.request("POST", HOOKS, {"metadata": {"name": "slow"}, "webhooks": [hook]})
        async with asyncio.timeout(60):
            while not server.requests:  # The API server takes a moment to hear of it.
                await bind(Store(client), await created(client), "n")
        yield
        await client.request("DELETE", f"{HOOKS}/slow")


async def created(client):
    return decode(json.loads(await client.request("POST", "/api/v1/namespaces/default/pods", pod())))


@pytest.mark.parametrize(("term_left", "lands"), [(math.inf, True), (0.5, False), (-1, False)])
@on_loop
async def test_a_slow_bind_lands_only_within_the_term(control_plane, tmp_path, term_left, lands):
    fence = Fence()
    async with (
        connect(str(control_plane.kubeconfig), fence=fence) as client,
        slow_admission(client, tmp_path),
    ):
        waiting, fence.term_left = await created(client), lambda: term_left
        with contextlib.nullcontext() if lands else pytest.raises(ApiError):
            await bind(Store(client), waiting, "n")
        await asyncio.sleep(0 if lands else SLOW_SECONDS)
        assert ("nodeName" in json.loads(await client.request("GET", where(waiting)))["spec"]) == lands
