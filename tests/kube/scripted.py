"""A loopback server that answers from a script, for the failures that a real one will not stage."""

import asyncio
import contextlib
import functools
import inspect
import json
import socket
from collections import deque
from types import SimpleNamespace

from aiohttp import web

from tonnage.kube.client.http import Sockets, connect


def on_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


def write_kubeconfig(path, url, user=None, *, name="test", cluster=None):
    config = {
        "clusters": [{"name": name, "cluster": {"server": url, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    path.write_text(json.dumps(config))
    return str(path)


def status(code, message="no", headers=None, **fields):
    return web.json_response(
        {"kind": "Status", "code": code, "message": message, **fields}, status=code, headers=headers
    )


async def silence(request):
    await asyncio.Event().wait()


async def hang_up(request):
    request.transport.abort()
    return web.Response()


class Scripted:
    """Each request takes the next answer: a response, JSON, or a function of the request."""

    def __init__(self):
        self.answers, self.requests = deque(), []
        self.otherwise = lambda request: {}

    async def answer(self, request):
        body = await request.read()
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        seen = {"method": request.method, "path": request.rel_url.raw_path, "query": dict(request.query)}
        self.requests.append(SimpleNamespace(**seen, token=token, body=body and json.loads(body)))
        answer = self.answers.popleft() if self.answers else self.otherwise
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return web.json_response(answer) if isinstance(answer, dict) else answer


class Listener(socket.socket):
    def __init__(self):
        super().__init__()
        self.accepted = Sockets()

    def accept(self):
        connection, address = super().accept()
        return self.accepted.add(connection), address


@contextlib.asynccontextmanager
async def serving(*answers, ssl=None):
    server = Scripted()
    server.answers += answers
    runner = web.ServerRunner(web.Server(server.answer, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    listener = Listener()
    try:
        listener.bind(("127.0.0.1", 0))
        await web.SockSite(runner, listener, ssl_context=ssl).start()
        server.url = f"{'https' if ssl else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        await runner.cleanup()
        await listener.accepted.aclose()


@contextlib.asynccontextmanager
async def talking(folder, *answers, user=None):
    async with (
        serving(*answers) as server,
        connect(write_kubeconfig(folder / "config", server.url, user)) as client,
    ):
        yield server, client
