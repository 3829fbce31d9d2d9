"""The web port of `run`: opening it, and serving everything on it."""

import asyncio
import contextlib
import errno
import functools
import logging
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client.registry import Collector

from tonnage.model.errors import InputError
from tonnage.web.access import TokenFile, is_loopback
from tonnage.web.dashboard.routes import add_dashboard
from tonnage.web.metrics.page import MetricsPage
from tonnage.web.reading import Reader
from tonnage.web.site import Source, make_app
from tonnage.web.yunikorn.routes import Rest

log = logging.getLogger(__name__)

USUAL_ADDRESS = "127.0.0.1", 8085
MOST_CONNECTIONS = 200  # A container may have only 1,024 files, and the controllers need some.


class Port(NamedTuple):
    listener: socket.socket
    host: str  # As it was given.
    token: TokenFile | None


def listen(host: str, port: int) -> socket.socket:
    """Opens a listening socket. An empty host stands for every interface."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem, remedy = f"port {port} is in use", "Stop what listens there, or give another port"
        else:
            problem = f"cannot listen on {host}:{port} ({error.strerror})"
            remedy = "Give an address of this machine, and a port that you may use"
        raise InputError(problem, remedy, field="--address") from None


@contextlib.contextmanager
def open_port(address: tuple[str, int] | None, token_file: str | None = None) -> Iterator[Port | None]:
    """Opens the web port. With no address it tries the default, and yields None if that is busy."""
    token = None if token_file is None else TokenFile(token_file)
    host, number = address or USUAL_ADDRESS
    try:
        listener = listen(host, number)
    except InputError as error:
        if address:
            raise
        log.warning("serving no dashboard, metrics or probes: %s", error)
        listener = None
    with listener or contextlib.nullcontext():
        yield Port(listener, host, token) if listener else None


@contextlib.asynccontextmanager
async def served(
    port: Port | None,
    source: Source,
    *,
    collectors: Sequence[Collector] = (),
) -> AsyncIterator[None]:
    """Serves the web port. Enter it before the controllers start, so that the counters miss nothing."""
    if port is None:
        yield
        return
    host, number = port.listener.getsockname()[:2]
    reader = Reader(source.hub)
    app = make_app(
        source,
        [*MetricsPage(source, reader, collectors).routes, *Rest(source, reader).routes],
        token=port.token,
        local_names=[port.host.lower()] if is_loopback(host) else None,
    )
    add_dashboard(app, source)
    # aiohttp logs a malformed request with its headers, and so perhaps with the token.
    sifted = logging.Logger("web")
    sifted.addHandler(_Faults())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, logger=sifted, auto_decompress=False)
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server is not None
        admit = functools.partial(_admit, runner.server)
        stack.callback((await asyncio.get_running_loop().create_server(admit, sock=port.listener)).close)
        url = f"http://{f'[{host}]' if ':' in host else host}:{number}"
        log.info("serving %s/metrics, and the dashboard at %s/", url, url)
        if not (port.token or is_loopback(host)):
            log.warning("whoever can reach port %d can read the names of pods: see --web-token-file", number)
        yield


def _admit(server: web.Server) -> asyncio.Protocol:
    """Accepts a connection, and drops the oldest, so that idle callers cannot lock out a probe."""
    for transport in [each.transport for each in server.connections if each.transport][:-MOST_CONNECTIONS]:
        transport.abort()
    return server()


class _Faults(logging.Handler):
    """Passes on our own bugs, and none of a client's mistakes."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and not isinstance(error, HttpProcessingError | ConnectionError):
            log.error("a request to the web port failed", exc_info=error)
