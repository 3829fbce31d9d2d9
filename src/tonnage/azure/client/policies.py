"""Two steps of the SDKs' pipeline that Tonnage replaces."""

import re
from collections.abc import Callable
from typing import Any

from azure.core.exceptions import ServiceRequestError
from azure.core.pipeline import PipelineRequest, PipelineResponse
from azure.core.pipeline.policies import AsyncRetryPolicy, SansIOHTTPPolicy

from tonnage.azure.settings import is_loopback
from tonnage.ports.errors import PortError

_RETRIES = 2
_LONGEST_WAIT_IN_A_CALL = 5
_LONGEST_PAUSE = 600


class EmulatorToken(SansIOHTTPPolicy[Any, Any]):
    """Stands in for the credential, and keeps links and redirects on loopback."""

    def on_request(self, request: PipelineRequest[Any]) -> None:
        if not is_loopback(request.http_request.url):
            raise PortError("the emulator sent a link that leaves loopback")
        request.http_request.headers["Authorization"] = "Bearer emulator"


class PatientRetries(AsyncRetryPolicy[Any, Any]):
    """Waits out a short Retry-After. A long one fails the call, and those like it until the time is up."""

    def __init__(self, now: Callable[[], float]) -> None:
        super().__init__(retry_total=_RETRIES, retry_backoff_factor=0.25)
        self._now = now
        self._paused_until: dict[tuple[str, str], float] = {}  # By method and resource provider.

    def is_retry(self, settings: dict[str, Any], response: PipelineResponse[Any, Any]) -> bool:
        brief = (self.get_retry_after(response) or 0) <= _LONGEST_WAIT_IN_A_CALL
        return brief and super().is_retry(settings, response)

    async def send(self, request: PipelineRequest[Any]) -> PipelineResponse[Any, Any]:
        provider = re.search(r"(?i)/providers/(microsoft\.\w+)", request.http_request.url)
        lane = (request.http_request.method, provider[1].lower() if provider else "")
        if (left := self._paused_until.get(lane, 0) - self._now()) > 0:
            raise ServiceRequestError(f"throttled: Azure asked for no such request for {left:.0f} s more")
        response = await super().send(request)
        pause = self.get_retry_after(response) or 0
        if response.http_response.status_code == 429 and pause > _LONGEST_WAIT_IN_A_CALL:
            self._paused_until[lane] = self._now() + min(pause, _LONGEST_PAUSE)
        return response
