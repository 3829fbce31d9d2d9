"""Finds spot VMs that Azure took back with no notice, and avoids spot offerings that were lost or refused."""

import asyncio
import logging

from tonnage.control.disruption.executor import Executor
from tonnage.control.nodeclaim.lifecycle import Lifecycle
from tonnage.control.provisioning.market import labels_of
from tonnage.control.provisioning.provisioner import Provisioner
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Alarm, report
from tonnage.decide.disruption.deadlines import noted_deadline
from tonnage.model.disruption import INTERRUPTED
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, SPOT, ZONE, Labels
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Command, Reason
from tonnage.model.pods import PodSpec
from tonnage.model.selectors import equal_to, matches
from tonnage.ports.cloud import Cloud, VmState
from tonnage.ports.errors import PortError
from tonnage.state.avoidance import Avoid, Backoff

log = logging.getLogger(__name__)

_AFTER_LOSS, _AFTER_REFUSAL = Backoff(15 * 60), Backoff(3 * 60)
_POLLS_A_ROUND = 12  # Every 10 s. Kubernetes takes 40 s or more to call a node not Ready.
_VMS_A_SECOND = 50  # A large listing has many pages, so it is read less often.
_TRUST_POLLS = 3  # For so many polls, a direct read that found the VM outweighs a listing that lacks it.
_NO_OTHER_CHOICE = (
    Reason.UNAVAILABLE,
    Reason.AZURE_QUOTA,
    Reason.POOL_LIMIT,
    Reason.MIN_VALUES,
    Reason.BACKED_OFF,
)


class SpotWatch:
    def __init__(
        self, hub: Hub, cloud: Cloud, provisioner: Provisioner, lifecycle: Lifecycle, executor: Executor
    ) -> None:
        self._hub, self._cloud = hub, cloud
        self._provisioner, self._executor = provisioner, executor
        self._has_spot, self._has_unavailable = Alarm(), Alarm()
        self._lost: set[str] = set()  # Claims.
        self._trusted: dict[str, int] = {}
        hub.listeners.append(self._on_event)
        lifecycle.refusal_listeners.append(self._on_refusal)

    def _on_refusal(self, claim: NodeClaim) -> None:
        """Avoids all spot offerings after two refusals, as there are too many to try one by one."""
        if not _is_spot(claim):
            return
        view = self._hub.view
        now = view.history.spot_moved_at = self._hub.now()
        offering = claim.labels.get(INSTANCE_TYPE, ""), claim.labels.get(ZONE, "")
        view.avoided.add(Avoid.SPOT_REFUSAL, offering, now, _AFTER_REFUSAL)
        if len(view.avoided.active(Avoid.SPOT_REFUSAL, now)) > 1:
            view.avoided.add(Avoid.SPOT_OFFERING, (), now, _AFTER_REFUSAL)
            self._has_unavailable.ring()

    def _on_event(self, event: Event) -> None:
        obj, view = event.obj, self._hub.view
        if isinstance(obj, NodeClaim) and event.gone:
            self._lost.discard(obj.name)
        elif isinstance(obj, Node | NodeClaim) and (machine := view.machine(obj.name)):
            if (claim := machine.claim) is None or not claim.node_class or claim.group:
                return
            if _is_spot(claim):
                self._has_spot.ring()
            if machine.node and machine.node.preempted:
                self._lose(claim)  # At once, so that no plan for its pods buys the same again.

    async def poll(self) -> None:
        """Finds lost spot VMs in a periodic listing, and confirms each with a direct read."""
        hub, listed = self._hub, 0
        await hub.synced.wait()
        while True:
            while not self._watched():
                await self._has_spot.wait()
            await asyncio.sleep(max(hub.config.rounds_every / _POLLS_A_ROUND, listed / _VMS_A_SECOND))
            try:
                watched, standing = self._watched(), await self._cloud.standing()
            except PortError as error:
                log.warning("looking for lost spot VMs: %s", error)
                continue
            listed = len(standing)
            self._trusted = {name: polls - 1 for name, polls in self._trusted.items() if polls > 1}
            for claim in watched:
                if claim.provider_id.lower() not in standing and claim.name not in self._trusted:
                    try:
                        await self._check(claim)
                    except PortError as error:
                        report(self._hub, f"looking for the VM of {claim.name}", error)

    def _watched(self) -> list[NodeClaim]:
        """Returns the registered spot claims, except those whose termination checks the VM itself."""
        hub = self._hub
        return [
            claim
            for claim in hub.view.claims.values()
            if _is_spot(claim)
            and claim.registered_at is not None
            and (claim.deleted_at is None or self._is_draining(claim))
        ]

    def _is_draining(self, claim: NodeClaim) -> bool:
        view = self._hub.view
        has_pods = any(not pod.is_daemon for pod in view.pods_on(claim.node_name))
        return has_pods and noted_deadline(claim) > self._hub.now()

    async def _check(self, claim: NodeClaim) -> None:
        hub, vm = self._hub, await self._cloud.find(claim)
        if vm and vm.state is not VmState.DELETING:
            self._trusted[claim.name] = _TRUST_POLLS
        elif (known := hub.view.claims.get(claim.name)) and known.uid == claim.uid:
            self._lose(claim)
            name = machine.name if (machine := hub.view.machine(claim.name)) else claim.name
            self._executor.begin(
                Command(reason=INTERRUPTED, nodes=(name,), message="its VM is gone", urgent=True)
            )

    def _lose(self, claim: NodeClaim) -> None:
        if claim.name not in self._lost and _is_spot(claim):
            self._lost.add(claim.name)
            now = self._hub.view.history.spot_moved_at = self._hub.now()
            labels = tuple(sorted(f"{key}={value}" for key, value in claim.labels.items()))
            self._hub.view.avoided.add(Avoid.SPOT_OFFERING, labels, now, _AFTER_LOSS)
            self._has_unavailable.ring()

    async def review_unavailable(self) -> None:
        """Makes a spot offering available again when its time is up, or when a waiting pod needs it."""
        hub, avoided = self._hub, self._hub.view.avoided
        unavailable: set[tuple[str, ...]] = set()
        while True:
            await self._has_unavailable.wait(hub.config.batch_idle if unavailable else None)
            waiting = {
                pod.spec
                for key, wait in self._provisioner.waits.items()
                if wait.reason in _NO_OTHER_CHOICE and (pod := hub.view.unplaced.get(key))
            }
            before = unavailable.union(avoided.active(Avoid.SPOT_OFFERING, hub.now()))
            for labels in before:
                if any(not labels or _selects(spec, labels_of(labels)) for spec in waiting):
                    avoided.forget(Avoid.SPOT_OFFERING, labels)
            unavailable = set(avoided.active(Avoid.SPOT_OFFERING, hub.now()))
            if before - unavailable:
                self._provisioner.trigger()


def _is_spot(claim: NodeClaim) -> bool:
    return bool(claim.node_class) and not claim.group and claim.labels.get(CAPACITY_TYPE) == SPOT


def _selects(spec: PodSpec, labels: Labels) -> bool:
    by_affinity = spec.node_affinity is None or any(matches(term, labels) for term in spec.node_affinity)
    return by_affinity and matches(equal_to(spec.node_selector), labels)
