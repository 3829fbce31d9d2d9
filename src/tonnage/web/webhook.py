"""The HTTPS server that the API server calls."""

import asyncio
import logging
import socket
import ssl

from aiohttp import web
from msgspec import Struct

from tonnage.kube.client.errors import ApiError
from tonnage.kube.client.http import connect
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS, ConfigData, Merged, config_data, read_maps
from tonnage.model.errors import InputError
from tonnage.model.resources import MIB
from tonnage.web.facts import Facts
from tonnage.web.mutation import Routing, mutate
from tonnage.web.review import Answer, Request, read_request, write_answer
from tonnage.web.settings import read_settings

log = logging.getLogger(__name__)

MUTATE, VALIDATE, HEALTH = "/mutate", "/validate-conf", "/health"
_LARGEST_REVIEW = 16 * MIB  # It holds an object twice, and the API server takes 3 MiB for one.
PARTNERS = {CONFIGS: DEFAULTS, DEFAULTS: CONFIGS}


class Webhook(Struct, frozen=True, kw_only=True):
    listener: socket.socket
    tls: ssl.SSLContext
    routing: Routing
    queue_namespace: str
    kubeconfig: str | None = None
    context: str | None = None


async def serve(webhook: Webhook) -> None:
    """Serves the webhook until cancelled. Nothing is answered before the settings are known."""
    async with connect(webhook.kubeconfig, webhook.context) as client:
        log.info("using context %s at %s", client.context, client.server)
        facts = Facts(client, webhook.queue_namespace)
        await facts.load()
        runner = web.AppRunner(_Handlers(facts, webhook.routing).app(), access_log=None, shutdown_timeout=5)
        await runner.setup()
        try:
            await web.SockSite(runner, webhook.listener, ssl_context=webhook.tls).start()
            log.info("ready: listening on %s port %d", *webhook.listener.getsockname()[:2])
            async with asyncio.TaskGroup() as owner:
                for watcher in facts.watchers:
                    owner.create_task(watcher.run(), name="watch")
        finally:
            await runner.cleanup()


class _Handlers:
    def __init__(self, facts: Facts, routing: Routing) -> None:
        self._facts, self._routing = facts, routing

    def app(self) -> web.Application:
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        app.add_routes(
            [web.post(MUTATE, self._mutate), web.post(VALIDATE, self._validate), web.get(HEALTH, _health)]
        )
        return app

    async def _mutate(self, call: web.Request) -> web.Response:
        request, facts = await _read(call), self._facts
        return _reply(
            request, mutate(request, facts.settings, self._routing, routed=facts.routes(request.namespace))
        )

    async def _validate(self, call: web.Request) -> web.Response:
        request = await _read(call)
        is_ours = request.kind.kind == "ConfigMap" and request.name in PARTNERS
        if not is_ours or request.object is None:
            return _reply(request, Answer())
        if request.namespace != self._facts.queue_namespace:
            warning = f"not validated, as the webhook reads its queues from {self._facts.queue_namespace}"
            return _reply(request, Answer(warnings=(warning,)))
        try:
            partner = await self._facts.fetch_map(PARTNERS[request.name])
        except ApiError as error:
            log.warning("ConfigMap/%s was not validated: %s", request.name, error)
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        # In a thread, so that a large file keeps no pod waiting.
        return _reply(request, await asyncio.to_thread(validate, request, partner))


async def _health(call: web.Request) -> web.Response:
    return web.Response(text="OK")


async def _read(call: web.Request) -> Request:
    try:
        return read_request(await call.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"This is not an AdmissionReview: {error}") from None


def _reply(request: Request, answer: Answer) -> web.Response:
    if answer.denial:
        what = f"{request.kind.kind}/{request.namespace}/{request.name}"
        log.info(
            "denied %s of %s by %s: %s", request.operation, what, request.user_info.username, answer.denial
        )
    return web.Response(body=write_answer(request, answer), content_type="application/json")


def validate(request: Request, partner: ConfigData | None) -> Answer:
    """Validates a queue ConfigMap merged with `partner`, the other of the two maps."""
    try:
        new = config_data(request.object)
        old = None if request.old_object is None else config_data(request.old_object)
    except InputError as error:
        return Answer(denial=str(error))
    if new == old:
        return Answer()
    fault, warnings = _judge(request.name, new, partner)
    if fault is None:
        return Answer(warnings=tuple(warnings))
    # With a fault in each map, neither could be mended otherwise.
    is_partners = fault.obj.startswith(f"ConfigMap/{PARTNERS[request.name]}")
    if is_partners and not _judge(request.name, new, None)[0] and _judge(request.name, old, partner)[0]:
        return Answer(warnings=(f"the queues are still refused: {fault}",))
    return Answer(denial=str(fault))


def _judge(
    name: str, own: ConfigData | None, partner: ConfigData | None
) -> tuple[InputError | None, list[str]]:
    defaults, configs = (own, partner) if name == DEFAULTS else (partner, own)
    try:
        read_settings(Merged(defaults, configs))
        return None, read_maps(defaults, configs)[1]
    except InputError as error:
        return error, []
