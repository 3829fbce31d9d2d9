"""Whether this replica may write: it must lead, not be paused, and see the cluster as it is."""

import contextlib
import functools
import logging
import re
import time
import zlib
from collections.abc import AsyncIterator

from tonnage.app.autoscaler import Autoscaler
from tonnage.app.leadership import Connect, Leadership
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Part
from tonnage.kube import pause
from tonnage.kube.client import preflight
from tonnage.kube.client.http import ApiClient
from tonnage.kube.client.lease import Terms
from tonnage.kube.cluster import KubeCluster
from tonnage.kube.duties import LEASE, DutyLease
from tonnage.kube.record import RecordMap
from tonnage.model.errors import InputError
from tonnage.ports.fence import Fence
from tonnage.web.site import Role, Standing

log = logging.getLogger(__name__)

_STALE_AFTER = 5.0  # A watch that resumes sooner is routine. Removals stop at once all the same.
_SAYS_SO = re.compile(r"/namespaces/[^/]+/(events|leases)(/|$)")
_REMEDY = "Apply the Role tonnage-leadership of `tonnage manifests rbac` there"
_UPGRADE = "Run `helm upgrade`, or apply `tonnage manifests rbac` again with your --namespace, and restart"


class WriteGuard:
    def __init__(self, hub: Hub, cluster: KubeCluster) -> None:
        self._hub, self._cluster = hub, cluster
        self._leadership: Leadership | None = None
        self._pause: pause.PauseFeed | None = None
        self.duties: DutyLease | None = None
        self.since: float | None = None  # When it took over.

    async def prepare(self, client: ApiClient, connect: Connect, flags: Autoscaler, *, events: bool) -> None:
        """Sets up the pause and the election. Missing rights only warn, unless --leader-elect is given."""
        if lacking := await preflight.lacking(client, pause.rights(flags.namespace)):
            log.warning("`tonnage pause` will do nothing: Tonnage is not allowed to %s. %s", lacking, _REMEDY)
        else:
            self._pause = pause.PauseFeed(client, flags.namespace, self._hub.pause_switch, events=events)
        if not flags.elects:
            return
        terms = _terms(flags)
        if not (lacking := await preflight.lacking(client, terms.rights)):
            self._leadership = Leadership(terms, connect)
        elif flags.leader_elect:
            remedy = f"{_REMEDY}, or run one replica with --leader-elect=false"
            raise InputError(f"Tonnage is not allowed to {lacking}", remedy, field="--leader-elect")
        else:
            log.warning("electing no leader, so run one replica: Tonnage is not allowed to %s", lacking)

    async def prepare_sharing(self, client: ApiClient, flags: Autoscaler) -> None:
        """Sets up the record and the list of duties, after `prepare`. Missing rights only warn."""
        terms, elects = _terms(flags), self._leadership is not None
        key, settings = terms.name, self._hub.config.settings
        if not elects:  # Only what it is given tells it from a neighbour.
            given = sorted(settings.node_pools or ()), sorted(settings.scheduler_names or ())
            key += f".{zlib.crc32(repr((given, [each.name for each in flags.specs.nodes])).encode()):08x}"
        record = RecordMap(client, flags.namespace, key)
        if lacking := await preflight.lacking(client, record.rights):
            harm = "a restart will forget back-offs, counts and the last good queues"
            log.warning("%s: Tonnage is not allowed to %s. %s", harm, lacking, _UPGRADE)
        else:
            self._cluster.record = record
        if lacking := await preflight.lacking(client, LEASE.rights):
            harm = "a second installation will go unnoticed"
            log.warning("%s: Tonnage is not allowed to %s. %s", harm, lacking, _UPGRADE)
        else:
            self.duties = DutyLease(client, terms if elects else Terms(), elects=elects)

    @contextlib.asynccontextmanager
    async def fenced(self, fence: Fence) -> AsyncIterator[list[Part]]:
        """Adds its checks to the fence, and yields the tasks that must run as long as the block does."""
        leadership = self._leadership
        fence.bars += [each.bar for each in (leadership, self._pause, self.duties) if each]
        fence.bars += [lambda method, path: self._stale(), self._bar_a_standby]
        if leadership:
            fence.term_left = leadership.candidate.term_left
        async with leadership.bidding() if leadership else contextlib.nullcontext():
            yield [functools.partial(leadership.guard, self._is_blind)] if leadership else []

    async def take_over(self) -> list[Part]:
        """Waits for the Lease. Nothing is read before it, so nothing that an earlier leader did is missed."""
        if leadership := self._leadership:
            terms, identity = leadership.candidate.terms, leadership.candidate.identity
            say = functools.partial(log.info, extra={"identity": identity})
            say("standing by as %s until it holds %s", identity, terms)
            await leadership.won.wait()
            say("leading: %s holds %s", identity, terms)
        self.since = time.time()
        if self._pause is None:
            return []
        await self._pause.watcher.sync()
        return [self._pause.run]

    def standing(self) -> Standing:
        if self._leadership and not (candidate := self._leadership.candidate).leads:
            other = candidate.holder if candidate.holder != candidate.identity else ""
            return Standing(Role.STANDBY, f"{other or 'nobody'} holds {candidate.terms}", leads=False)
        if not self._hub.synced.is_set():
            return Standing(Role.STALE, "the cluster has not been read yet")
        if why := self._stale() or (self.duties and self.duties.bar("", "")):
            return Standing(Role.STALE, why)
        ownership = self._hub.ownership
        if ownership.ceded.everything:
            return Standing(Role.STANDBY, ownership.standing_by)
        if paused := self._hub.pause_switch.current:
            return Standing(Role.PAUSED, f"{paused}: {pause.stopped(paused)}")
        return Standing(Role.ACTIVE, ownership.standing_by)

    def _bar_a_standby(self, method: str, path: str) -> str:
        """A standby writes only Events and Leases, even to what belongs to no pool, group or scheduler."""
        is_barred = self._hub.ownership.ceded.everything and not _SAYS_SO.search(path)
        return "another installation owns all that this one would" if is_barred else ""

    def _is_blind(self) -> bool:
        return self._hub.synced.is_set() and bool(self._stale())

    def _stale(self) -> str:
        watchers = [*self._cluster.watchers, *([self._pause.watcher] if self._pause else [])]
        since = min((each.stale_since for each in watchers if each.stale_since is not None), default=None)
        broken_for = 0 if since is None else time.monotonic() - since
        return f"a watch has been broken for {broken_for:.0f} s" if broken_for > _STALE_AFTER else ""


def _terms(flags: Autoscaler) -> Terms:
    return Terms(
        namespace=flags.leader_elect_resource_namespace or flags.namespace,
        name=flags.leader_elect_resource_name,
        duration=flags.leader_elect_lease_duration,
        renew_deadline=flags.leader_elect_renew_deadline,
        retry_period=flags.leader_elect_retry_period,
    )
