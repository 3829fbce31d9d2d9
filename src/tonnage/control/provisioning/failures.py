"""Counts the nodes that were bought and failed, so that buying more of them backs off."""

import logging
from collections.abc import Callable, Collection, Iterator

from tonnage.control.provisioning.probes import DOUBTED
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm
from tonnage.decide.disruption.pods import tenants
from tonnage.decide.offerings.backoffs import HEAD_START, Scope, failures, next_change, scope_of
from tonnage.model.autoscaler_marks import TO_BE_DELETED
from tonnage.model.disruption import UNHEALTHY, UNREADY
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.labels import ARCH, CAPACITY_TYPE, SPOT, ZONE
from tonnage.model.nodes import INITIALIZATION_TIMEOUT, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.taints import DISRUPTED, Effect, Taint, is_transient
from tonnage.model.wording import show_time
from tonnage.state.avoidance import Avoid, Avoidance, Backoff, Entry
from tonnage.state.history import HOUR
from tonnage.state.machines import Machine

log = logging.getLogger(__name__)

STRAY_TAINT = "UndeclaredTaint"
_LOST, _KEPT = "NodeLost", "StalledNodesStay"
_LOSSES = (UNHEALTHY, UNREADY, "InstanceNotFound")
_OF_SIZE = Backoff(2 * 60, 30 * 60, reset_after=3 * HOUR)
_OF_POOL = Backoff(2 * 60, 30 * 60, reset_after=3 * HOUR, tolerated=1)
_SAME_BATCH, _SAME_ROUND = 60.0, 10 * 60.0
_YOUNG, _SURVIVED = HOUR, HOUR / 2  # A node lost this young has failed. One that is this old has lasted.
_LOOK_AGAIN = 30.0


class PurchaseFailures:
    def __init__(self, hub: Hub, lifted: Callable[[], None]) -> None:
        """`lifted` is told when more may be bought."""
        self._hub, self._lifted, self._alarm = hub, lifted, Alarm()
        self._generations: dict[tuple[type, str], tuple[str, int]] = {}
        self._changed_at: dict[str, float] = {}  # By pool.
        hub.listeners.append(self._on_event)
        hub.nudge_listeners.append(self._notice_refusals)
        hub.failure_listeners.append(self._failed)
        hub.removal_listeners.append(self._removed)
        hub.ownership.listeners.append(self._alarm.ring)  # The last owner's back-offs come with its pools.

    async def run(self) -> None:
        """Ends back-offs as their time is up, or as a node turns out well."""
        hub, due = self._hub, None
        await hub.synced.wait()
        while True:
            avoided = hub.view.avoided
            now = avoided.as_of = hub.now()
            found = failures(avoided)
            mended = [tuple(scope) for scope, entry in found.items() if self._is_mended(scope, entry)]
            avoided.forget(Avoid.PURCHASE, *mended)
            if mended or (due is not None and now >= due):
                self._lifted()
            ends = (
                next_change(avoided),
                avoided.next_change(now, Avoid.OFFERING_FOR_POD, Avoid.BUFFER, Avoid.VOLUME_NODE),
            )
            due = min(filter(None, ends), default=None)
            wake_ups = filter(None, (due, now + _LOOK_AGAIN if found else None))
            await self._alarm.wait(min((at - now for at in wake_ups), default=None))

    def look_again(self) -> None:
        self._alarm.ring()

    def _notice_refusals(self) -> None:
        if self._hub.view.avoided.has_any(Avoid.VOLUME_NODE):
            self._alarm.ring()

    def _failed(self, claim: NodeClaim, reason: str, why: str) -> None:
        hub, avoided, bought_at = self._hub, self._hub.view.avoided, claim.created_at or 0
        avoided.as_of = hub.now()
        scope, found = scope_of(claim)._replace(zone=""), failures(avoided)
        peers = (
            each
            for each in self._claims(scope)
            if each.name != claim.name and (each.created_at or 0) >= bought_at - _SAME_BATCH
        )
        last = found.get(scope)
        if (
            bought_at < self._changed_at.get(scope.owner, 0)
            or (last and bought_at <= last.since)  # One batch fails as one.
            or any(self._is_well(each, reason) for each in peers)  # Then the fault was that one VM's.
        ):
            return
        message = f"{claim.node_name or claim.name} failed: {why}"
        entries = {scope: self._count(scope, claim, self._backoff(claim), reason, message)}
        if not claim.group:
            entries |= self._widened(claim, found, reason, message)
            self._give_others_a_turn(claim, entries)
        self._alarm.ring()
        if pool := None if claim.group else hub.view.pools.get(claim.pool):
            until = show_time(max(entry.until for entry in entries.values()))
            words = f"No {scope.size} is bought until {until}, as {message}"
            log.warning("NodePool %s: %s", pool.name, words)
            hub.cluster.announce(pool, "BackedOff", words, warning=True)

    def _count(self, scope: Scope, claim: NodeClaim, backoff: Backoff, reason: str, message: str) -> Entry:
        """Adds a failure. Stalled nodes that stay are paid for, so each round of them doubles the wait."""
        avoided = self._hub.view.avoided
        last = failures(avoided).get(scope)
        kept = [each for each in self._stalled(scope) if each.name != claim.name]
        rounds = len({(each.created_at or 0) // _SAME_ROUND for each in kept})
        if reason == INITIALIZATION_TIMEOUT and (rounds := min(rounds, last.failures if last else 0)) > 1:
            wait = HOUR * 2 ** (rounds - 1)
            backoff = Backoff(wait, wait, reset_after=wait + backoff.reset_after)
            reason, message = _KEPT, f"{message}, and {len(kept)} such nodes cannot be removed"
        return avoided.add(Avoid.PURCHASE, tuple(scope), avoided.as_of, backoff, reason, message)

    def _widened(
        self, claim: NodeClaim, found: dict[Scope, Entry], reason: str, message: str
    ) -> dict[Scope, Entry]:
        """Counts a size's failure against its pool. One that is known to be bad says nothing of the rest."""
        own, entries = Scope(*scope_of(claim)[:2]), {}
        is_first = scope_of(claim)._replace(zone="") not in found
        for wide in dict.fromkeys([own, Scope(own.owner, "")]):
            last = found.get(wide)
            is_probe = last is not None and (claim.created_at or 0) > last.since
            is_news = is_first and (wide == own or is_probe)
            if is_probe if last and last.failures > 1 else is_news:
                entries[wide] = self._count(wide, claim, _OF_POOL, reason, message)
        return entries

    def _give_others_a_turn(self, claim: NodeClaim, entries: dict[Scope, Entry]) -> None:
        """Bars the claim's zone and architecture a little longer, so that the probe may try another."""
        zone, arch = claim.labels.get(ZONE), claim.labels.get(ARCH)
        for scope, entry in entries.items():
            later = {scope._replace(zone=zone): HEAD_START} if zone else {}
            if arch and not (scope.size or scope.hardware):
                later[scope._replace(hardware=arch)] = HEAD_START / 2
            for each, seconds in later.items():
                wait = Backoff(entry.until - entry.since + seconds)
                self._hub.view.avoided.add(
                    Avoid.PURCHASE, tuple(each), entry.since, wait, entry.reason, entry.message
                )

    def _backoff(self, claim: NodeClaim) -> Backoff:
        return group_backoff(self._hub.config.settings.groups) if claim.group else _OF_SIZE

    def _removed(self, machine: Machine, reason: str, message: str) -> None:
        """Counts a node that is lost young, if it was bought after another such loss. One is bad luck."""
        claim = machine.claim
        if claim and claim.registered_at is not None and self._hub.now() < claim.registered_at + _YOUNG:
            is_taken = claim.labels.get(CAPACITY_TYPE) == SPOT and reason != UNHEALTHY  # By Azure.
            if reason in _LOSSES and not is_taken:
                avoided, now, owner = self._hub.view.avoided, self._hub.now(), claim.group or claim.pool
                last = avoided.remembered(Avoid.LOSS, now).get(owner)
                if claim.initialized_at is None or (last and (claim.created_at or 0) >= last.since):
                    self._failed(claim, _LOST if claim.initialized_at else reason, message or reason)
                avoided.add(Avoid.LOSS, owner, now, DOUBTED)

    def _is_mended(self, scope: Scope, entry: Entry) -> bool:
        """Whether a node has come up since the failure, and is free of it, or the kept ones have gone."""
        if entry.reason == _KEPT and not any(self._stalled(scope)):
            return True
        latest = self._hub.now() - (_SURVIVED if entry.reason == _LOST else 0)
        return any(
            entry.since < (each.initialized_at or 0) <= latest and self._is_well(each, entry.reason)
            for each in self._claims(scope)
        )

    def _is_well(self, claim: NodeClaim, reason: str) -> bool:
        view = self._hub.view
        node = view.node_of(claim)
        if not (node and node.ready) or claim.initialized_at is None or claim.is_stalled:
            return False
        is_shut = reason == STRAY_TAINT and stray_taints(node, claim) and not tenants(view, node.name)
        return claim.deleted_at is None and not is_shut

    def _claims(self, scope: Scope) -> Iterator[NodeClaim]:
        return filter(scope.covers, self._hub.view.claims.values())

    def _stalled(self, scope: Scope) -> Iterator[NodeClaim]:
        return (each for each in self._claims(scope) if each.is_stalled and each.deleted_at is None)

    def _on_event(self, event: Event) -> None:
        obj, view = event.obj, self._hub.view
        if isinstance(obj, NodeClaim) and obj.initialized_at is not None:
            if view.avoided.has_any(Avoid.PURCHASE):
                self._alarm.ring()
        elif isinstance(obj, NodePool | NodeClass):
            key, version = (type(obj), obj.name), (obj.uid, obj.generation)
            if self._generations.setdefault(key, version) != version or event.gone:
                self._generations[key] = version
                pools = (pool.name for pool in view.pools.values() if pool.node_class == obj.name)
                self._forget({obj.name} if isinstance(obj, NodePool) else set(pools))
            if event.gone:
                del self._generations[key]

    def _forget(self, pools: set[str]) -> None:
        """Ends the pools' back-offs, as the operator may have mended what was wrong."""
        view, now = self._hub.view, self._hub.now()
        known = self._changed_at | dict.fromkeys(pools, now)
        self._changed_at = {name: at for name, at in known.items() if name in view.pools}
        forget_purchases(view.avoided, pools)
        self._lifted()


def group_backoff(policy: GroupPolicy) -> Backoff:
    return Backoff(
        policy.initial_node_group_backoff_duration,
        policy.max_node_group_backoff_duration,
        policy.node_group_backoff_reset_timeout,
    )


def forget_purchases(avoided: Avoidance, owners: Collection[str]) -> None:
    """Forgets what failed in these pools or groups."""
    for kind, place in ((Avoid.PURCHASE, 0), (Avoid.OFFERING_FOR_POD, 1)):
        avoided.forget(kind, *(key for key in avoided.keys(kind) if key[place] in owners))
    for kind in (Avoid.BUFFER, Avoid.UNHELPED):  # These name no pool.
        avoided.forget(kind, *avoided.keys(kind))


def stray_taints(node: Node, claim: NodeClaim) -> list[Taint]:
    """The taints that keep pods off the node, and that neither its pool nor Kubernetes accounts for."""
    known = {taint.key for taint in (*claim.taints, *claim.startup_taints, DISRUPTED)} | {TO_BE_DELETED}
    hard = (taint for taint in node.taints if taint.effect is not Effect.PREFER_NO_SCHEDULE)
    return [
        t for t in hard if not (t.key in known or is_transient(t) or t.key.startswith("node.kubernetes.io/"))
    ]
