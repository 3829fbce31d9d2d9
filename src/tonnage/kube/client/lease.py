"""Leader election by a Lease. No clock is ever compared with another host's."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from tonnage.kube.client.errors import ApiError, ChangedError, NotFoundError
from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.client.preflight import Right
from tonnage.kube.informers.watch import parse
from tonnage.kube.writes.fields import Json

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 2.0
_INVALID = 422  # The status when another replica created the Lease first.


def steady_clock() -> float:
    """Reads a monotonic clock that, unlike Linux's usual one, runs on while the host is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Terms(Struct, frozen=True, kw_only=True):
    namespace: str = "kube-system"
    name: str = "tonnage"
    duration: float = 15  # Others take a Lease that they have seen unchanged for this long.
    renew_deadline: float = 10  # Its holder stops writing this long after it last sent a renewal that held.
    retry_period: float = 2

    def __str__(self) -> str:
        return f"Lease {self.namespace}/{self.name}"

    @property
    def rights(self) -> list[Right]:
        verbs = "get", "create", "update"
        return [Right("leases.coordination.k8s.io", verb, self.name, self.namespace) for verb in verbs]


class Candidate:
    """A candidate for leader. It leads at most once: a term that has lapsed is never resumed."""

    def __init__(self, terms: Terms, identity: str, clock: Callable[[], float] = steady_clock) -> None:
        self.terms, self.identity, self._clock = terms, identity, clock
        self._path = path_of("coordination.k8s.io/v1", "leases", terms.name, namespace=terms.namespace)
        self.holder = ""  # As last seen.
        self.has_won = False
        self._leads_until = -math.inf
        self._seen: Json | None = None
        self._free_at = -math.inf

    @property
    def leads(self) -> bool:
        return self._clock() < self._leads_until

    def term_left(self) -> float:
        """The seconds until a standby could take the Lease, were it not renewed again."""
        return self._leads_until - self.terms.renew_deadline + self.terms.duration - self._clock()

    async def campaign(self, client: ApiClient, won: Callable[[], None]) -> None:
        """Acquires and renews the Lease, and returns once the leadership is lost."""
        terms = self.terms
        while not self.has_won:
            await self._try(client, terms.renew_deadline)
            if not self.has_won:
                left = self._free_at - self._clock()
                await asyncio.sleep(left if 0 < left < terms.retry_period else terms.retry_period)
        won()
        while self.leads:
            await asyncio.sleep(min(terms.retry_period, self._leads_until - self._clock()))
            if self.leads:  # One request that hangs must leave time for another.
                await self._try(client, min(terms.renew_deadline / 2, self._leads_until - self._clock()))

    async def release(self, client: ApiClient) -> bool:
        """Gives the Lease up for the next leader. Returns whether it is known not to be ours.

        A bid that was cut short may have held, so it looks.
        """
        self._leads_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                lease = await self._read(client)
                if lease["spec"].get("holderIdentity") == self.identity:
                    await self._write(client, lease, holderIdentity="", leaseDurationSeconds=1)
                    log.info("released %s", self.terms)
                return True
        return False

    async def bid(self, client: ApiClient) -> None:
        """Takes the Lease if it is free, or renews it. The server refuses both if it has changed since."""
        lease = await self._read(client)
        spec = lease["spec"]
        self._note(spec)
        if self.has_won and self.holder not in (self.identity, ""):
            self._leads_until = -math.inf
        is_ours = self.has_won or self.holder == self.identity
        if not (self.leads if self.has_won else is_ours or self._clock() >= self._free_at):
            return
        sent_at, now = self._clock(), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        changes: Json = {"renewTime": now, "leaseDurationSeconds": math.ceil(self.terms.duration)}
        if self.holder != self.identity:
            changes |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        await self._write(client, lease, holderIdentity=self.identity, **changes)
        if self.leads or not self.has_won:
            self._leads_until = sent_at + self.terms.renew_deadline
            self.holder, self.has_won = self.identity, True

    async def _try(self, client: ApiClient, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self.bid(client)
        except TimeoutError:
            log.warning("%s: the API server did not answer in time", self.terms)
        except ApiError as error:
            is_race = isinstance(error, ChangedError) or error.status == _INVALID
            log.log(logging.DEBUG if is_race else logging.WARNING, "%s: %s", self.terms, error)

    def _note(self, spec: Json) -> None:
        before, self.holder = self.holder, spec.get("holderIdentity") or ""
        # The holder of a deleted Lease does not know yet, so its term must still run out.
        if spec and spec != self._seen:
            duration = spec.get("leaseDurationSeconds") or self.terms.duration
            self._seen, self._free_at = spec, self._clock() + (duration if self.holder else 0)
        if self.holder not in (before, self.identity, ""):
            log.info("%s is held by %s", self.terms, self.holder, extra={"leader": self.holder})

    async def _read(self, client: ApiClient) -> Json:
        try:
            return {"spec": {}} | parse(self._path, await client.request("GET", self._path), Json)
        except NotFoundError:
            return {"metadata": {"name": self.terms.name}, "spec": {}}

    async def _write(self, client: ApiClient, lease: Json, **changes: object) -> None:
        """Writes the Lease by PUT, which creates it too and, unlike POST, can be allowed for one name."""
        await client.request("PUT", self._path, lease | {"spec": lease["spec"] | changes})
