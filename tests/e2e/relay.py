"""Stands between Tonnage and the API server, so that a test can act between a write and its answer."""

import asyncio
import contextlib
import json
import socket

import aiohttp
from aiohttp import web

from tonnage.kube.client.credentials import Credentials


@contextlib.asynccontextmanager
async def relayed(world, on_write):
    """Calls `on_write(request, sent, status, answer)`. Tonnage keeps its ServiceAccount's rights."""
    credentials = await Credentials.load(str(world.tonnage_kubeconfig), None)
    access = credentials.access
    one_write = asyncio.Lock()  # Or a kill at one write could let another through unseen.

    def send(request, data=None):
        headers = {key: request.headers[key] for key in ("Accept", "Content-Type") if key in request.headers}
        headers["Authorization"] = access.authorization
        return session.request(request.method, access.server + request.raw_path, data=data, headers=headers)

    async def write(request):
        sender, sent = world.runs[-1].process, await request.read()
        async with one_write:
            if sender.poll() is not None:
                raise web.HTTPServiceUnavailable
            async with send(request, sent) as answer:
                body = await answer.read()
                on_write(request, json.loads(sent), answer.status, json.loads(body))
        return web.Response(status=answer.status, body=body, content_type=answer.content_type)

    async def read(request):
        async with send(request) as answer:
            response = web.StreamResponse(status=answer.status)
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response

    async def forward(request):
        return await (read if request.method == "GET" else write)(request)

    connector = aiohttp.TCPConnector(limit=0, ssl=credentials.ssl)
    async with aiohttp.ClientSession(connector=connector) as session:
        server = web.Server(forward, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        listener = socket.create_server(("127.0.0.1", 0))
        await runner.setup()
        await web.SockSite(runner, listener).start()
        world.tonnage_kubeconfig = kubeconfig_to(listener.getsockname()[1], world.folder)
        try:
            yield
        finally:
            for child in world.runs:
                child.kill()
            await runner.cleanup()


def kubeconfig_to(port, folder):
    config = {
        "current-context": "local",
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "clusters": [{"name": "local", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        "users": [{"name": "local", "user": {}}],
    }
    path = folder / "local.kubeconfig"
    path.write_text(json.dumps(config))
    return path
