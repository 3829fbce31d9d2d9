"""The one web port: what it reads from, who may read it, and its own few routes."""

import time
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from tonnage.control.runtime.background import stuck_decision
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import KEPT_PER_KIND, Kind
from tonnage.control.shadow.summary import Summary
from tonnage.model.market import Market
from tonnage.web.access import TokenFile, host_of, is_loopback

_PROBES = frozenset({"/healthz", "/readyz", "/health-check"})  # A kubelet has no token.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_CHALLENGE = {hdrs.WWW_AUTHENTICATE: 'Basic realm="Tonnage: any user, with the token as the password"'}
_USUAL_LIMIT = 100


class Role(StrEnum):
    ACTIVE = "active"
    STANDBY = "standby"
    PAUSED = "paused"
    STALE = "stale"
    SHADOW = "shadow"


class Standing(NamedTuple):
    role: Role
    why: str = ""
    leads: bool = True  # It holds the Lease, or needs none. A leader may be paused or stale.


class Source:
    """What the pages show. Reading it does no I/O."""

    def __init__(
        self,
        hub: Hub,
        standing: Callable[[], Standing] | None = None,
        *,
        context: str = "",
        liveness_fault: Callable[[], str] = str,
        shadow: Callable[[], Summary] | None = None,
    ) -> None:
        """`liveness_fault` says why the process should be restarted, or is empty."""
        self.hub, self.context, self.liveness_fault, self.shadow = hub, context, liveness_fault, shadow
        self.standing = standing or self._alone
        self.started_at = hub.now()

    @property
    def market(self) -> Market:
        """As the controllers last read it: empty before that, and where no NodePool is served."""
        return self.hub.market

    def _alone(self) -> Standing:
        return (
            Standing(Role.ACTIVE) if self.hub.cluster.current else Standing(Role.STALE, "a watch is broken")
        )


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def whole_number(request: web.Request, name: str, default: int) -> int:
    text = request.query.get(name, str(default))
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise web.HTTPBadRequest(text=f"{name} must be a whole number, and not negative")
    return int(text)


def make_app(
    source: Source,
    routes: Iterable[web.AbstractRouteDef] = (),
    *,
    token: TokenFile | None = None,
    local_names: Collection[str] | None = (),
) -> web.Application:
    """Builds the web app. `local_names` are host names allowed besides localhost; None allows any."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, [hdrs.METH_GET, hdrs.METH_HEAD])
        if request.path in _PROBES:
            return await handler(request)
        if token and not token.admits(request.headers.get(hdrs.AUTHORIZATION, "")):
            raise web.HTTPUnauthorized(headers=_CHALLENGE, text="Send the token of --web-token-file")
        # Another site's page can point its own name at 127.0.0.1, and would then be let to read the answers.
        host = host_of(request.headers.get(hdrs.HOST, ""))
        if not (token or local_names is None or is_loopback(host) or host in local_names):
            raise web.HTTPForbidden(text="Call this port localhost or 127.0.0.1, or set --web-token-file")
        return await handler(request)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(_harden)
    app.add_routes([*_own_routes(source), *routes])
    return app


async def _harden(request: web.Request, response: web.StreamResponse) -> None:
    response.headers[hdrs.SERVER] = "tonnage"
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


def _own_routes(source: Source) -> list[web.RouteDef]:
    async def health(request: web.Request) -> web.Response:
        why = stuck_decision(time.monotonic()) or source.liveness_fault()
        return web.Response(status=500 if why else 200, text=why or "OK")

    async def readiness(request: web.Request) -> web.Response:
        """Answers /readyz. A standby or paused replica is ready, as rollouts and the PDB count on it."""
        role = source.standing().role
        if role is Role.STANDBY:
            return web.Response(text="OK")
        if not source.hub.synced.is_set():
            return web.Response(status=503, text="the cluster has not been read yet")
        if role is Role.STALE:
            return web.Response(status=503, text="the view of the cluster may be stale")
        return web.Response(text="OK")

    async def decisions(request: web.Request) -> web.Response:
        try:
            kinds = [Kind(name) for name in request.query.getall("kind", [])]
        except ValueError:
            raise web.HTTPBadRequest(text=f"kind must be one of {', '.join(Kind)}") from None
        limit, after = whole_number(request, "limit", _USUAL_LIMIT), whole_number(request, "after", 0)
        journal, subject = source.hub.journal, request.query.get("subject")
        found = [
            each for each in journal.recent(None, kinds, after) if subject in (None, each.subject, each.node)
        ]
        return json_response(
            {"decisions": found[:limit], "recorded": journal.recorded, "kept_per_kind": KEPT_PER_KIND}
        )

    async def shadow(request: web.Request) -> web.Response:
        if source.shadow is None:
            raise web.HTTPNotFound(text="Only `run --shadow` has this")
        return json_response(source.shadow())

    return [
        web.get("/api/shadow", shadow),
        web.get("/healthz", health),
        web.get("/health-check", health),
        web.get("/readyz", readiness),
        web.get("/api/decisions", decisions),
    ]
