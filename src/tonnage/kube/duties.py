"""The Lease in which the installations of a cluster write down what each owns.

One object, written under its resource version, so no two can take the same duty. As in leader election,
no clock is compared with another host's.
"""

import asyncio
import contextlib
import logging
import math
import os
import socket
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from tonnage.kube.client.errors import ApiError, ChangedError, ForbiddenError, NotFoundError, UnreachableError
from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.client.lease import Terms, steady_clock
from tonnage.kube.informers.watch import parse
from tonnage.kube.writes.fields import Json
from tonnage.model.coexistence import Duty, Shares, share_out

log = logging.getLogger(__name__)

LEASE = Terms(namespace="kube-system", name="tonnage-duties")
_PATH = path_of("coordination.k8s.io/v1", "leases", LEASE.name, namespace=LEASE.namespace)
_ANNOTATION = "tonnage.sh/duties"
_TRIES = 5
_INVALID = 422  # The status when another created the Lease first.
_RELEASE_SECONDS = 2.0


class _Holding(Struct, frozen=True):
    duties: tuple[Duty, ...]
    seconds: float  # Others take them once they have seen this unchanged for so long.
    renewals: int
    host: str = ""  # Where `pid` has a meaning.
    pid: int = 0


class DutyLease:
    def __init__(
        self, client: ApiClient, terms: Terms, *, elects: bool, clock: Callable[[], float] = steady_clock
    ) -> None:
        """Replicas that elect a leader on `terms` are one installation, and inherit its duties."""
        self._client, self._elects, self._clock = client, elects, clock
        alone = f"the process {os.getpid()} on {socket.gethostname()}"
        self.name = f"the installation of {terms}" if elects else alone
        self._host = _host()
        if not elects:  # Containers may share a host name and a process number.
            self.name += f" ({os.urandom(3).hex()})"
        # A change of leader takes one duration, and must not lose the installation its duties.
        self._seconds = 2 * terms.duration if elects else terms.duration
        self._good_for = self._seconds - (terms.duration - terms.renew_deadline)
        self._timeout = terms.renew_deadline / 2
        self.every = min(LEASE.retry_period, self._good_for / 5)
        self._seen: dict[str, tuple[_Holding, float]] = {}  # And since when.
        self._is_starting, self._is_refused = True, False
        self._good_until = math.inf

    async def take(self, wanted: frozenset[Duty], keep_groups: bool) -> Shares:
        """Takes or renews those of the wanted duties that no other has. `keep_groups`: and those it had."""
        if self._is_refused:
            return Shares(wanted)
        try:
            async with asyncio.timeout(self._timeout):
                for _ in range(_TRIES - 1):
                    try:
                        return await self._take(wanted, keep_groups)
                    except ApiError as error:
                        if not (isinstance(error, ChangedError) or error.status == _INVALID):
                            raise
                return await self._take(wanted, keep_groups)
        except (ApiError, TimeoutError) as error:
            if self._is_starting and isinstance(error, ForbiddenError):  # By an admission policy, or a quota.
                log.warning("a second installation will go unnoticed until %s is allowed: %s", LEASE, error)
                self._is_refused = True
                return Shares(wanted)
            self._seen.clear()  # The others may have been unable to renew, too.
            raise (
                error if isinstance(error, ApiError) else UnreachableError(str(LEASE), "no answer")
            ) from None

    def bar(self, method: str, path: str) -> str:
        is_good = path == _PATH or self._clock() < self._good_until
        return "" if is_good else f"{LEASE} was not renewed in time"

    async def release(self) -> None:
        """Gives the duties up, unless another replica may follow."""
        if self._elects:
            return
        self._good_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                for _ in range(_TRIES):
                    with contextlib.suppress(ChangedError):
                        lease, holdings = await self._read()
                        if holdings.pop(self.name, None):
                            await self._write(lease, holdings)
                        return

    async def _take(self, wanted: frozenset[Duty], keep_groups: bool) -> Shares:
        lease, holdings = await self._read()
        before, sent_at = holdings.pop(self.name, None), self._clock()
        seen = {name: self._seen.get(name) for name in holdings}
        self._seen = {
            name: was if was and was[0] == holdings[name] else (holdings[name], sent_at)
            for name, was in seen.items()
        }
        if self._is_starting:  # Later it is no restart, and must leave the other time for one.
            self._seen |= {
                name: (each, -math.inf) for name, each in holdings.items() if self._has_ended(each)
            }
        others = {name: each for name, (each, since) in self._seen.items() if sent_at < since + each.seconds}
        had = frozenset(before.duties if before else ())
        if keep_groups:
            wanted |= {duty for duty in had if duty.is_group}
        shares = share_out(wanted, had, {name: each.duties for name, each in others.items()})
        if shares.ours:
            renewals = before.renewals + 1 if before else 0
            ours = _Holding(tuple(sorted(shares.ours)), self._seconds, renewals, self._host, os.getpid())
            await self._write(lease, others | {self.name: ours})
        elif before:
            await self._write(lease, others)
        self._is_starting, self._good_until = False, sent_at + self._good_for
        return shares

    def _has_ended(self, holding: _Holding) -> bool:
        """Whether its process ran beside this one and is gone, so that a restart need not wait for it."""
        return bool(self._host) and holding.host == self._host and not Path(f"/proc/{holding.pid}").exists()

    async def _read(self) -> tuple[Json, dict[str, _Holding]]:
        try:
            lease = parse(_PATH, await self._client.request("GET", _PATH), Json)
        except NotFoundError:
            lease = {"metadata": {"name": LEASE.name}}
        text = (lease["metadata"].get("annotations") or {}).get(_ANNOTATION, "{}")
        try:
            return lease, msgspec.json.decode(text, type=dict[str, _Holding])
        except msgspec.DecodeError as error:
            log.warning("%s is damaged (%s), so it is written anew", LEASE, error)
            return lease, {}

    async def _write(self, lease: Json, holdings: dict[str, _Holding]) -> None:
        metadata = lease["metadata"]
        annotations = (metadata.get("annotations") or {}) | {
            _ANNOTATION: msgspec.json.encode(holdings).decode()
        }
        await self._client.request(
            "PUT", _PATH, lease | {"metadata": metadata | {"annotations": annotations}}
        )


def _host() -> str:
    """Names the processes that this one can see in /proc. Empty where the system does not tell."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    except OSError:
        return ""
