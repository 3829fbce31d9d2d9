"""Gets another scheduler to follow the plan.

kube-scheduler tries a pod's nominated node first and keeps room there from other pods, but it clears the
nomination whenever an attempt fails. So a new node stays closed by a taint until it could take its pods;
then they are nominated, the taint is lifted, and any nomination that is cleared is set again.
"""

import asyncio
import contextlib
import logging

from tonnage.control.hub import Hub
from tonnage.control.signals import Reconciler
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.model.taints import STEERING, untolerated
from tonnage.ports import ConflictError, PortError
from tonnage.state.fleet import Stage
from tonnage.state.machines import not_up_because

log = logging.getLogger(__name__)

_SETTLE = 0.2  # For a nomination to reach the other scheduler before the node's opening does.
_MOST_ROUNDS = 5
_NOMINATIONS_AT_ONCE = 8


class Steering:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._stale: dict[str, str] = {}  # Pod -> a nomination of ours that no longer holds.
        self.reconciler = Reconciler(
            "steer", self._steer, hub.config.writes_in_flight // _NOMINATIONS_AT_ONCE + 1
        )
        self.withdrawer = Reconciler("withdraw", self._withdraw, 2)
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(self._on_release)

    def held(self, placement: Placement) -> None:
        hub = self._hub
        if placement.node in hub.view.nodes and not hub.config.settings.binds(hub.view.pods[placement.pod]):
            self.reconciler.enqueue(placement.node)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if isinstance(obj, Node) and STEERING in obj.taints:
            self.reconciler.enqueue(obj.name)
        elif (
            isinstance(obj, Pod)
            and (hold := self._hub.view.holds.get(obj.key))
            and obj.nominated_node != hold.node
        ):
            self.held(hold)

    def _on_release(self, pod: Pod, placement: Placement) -> None:
        if pod.nominated_node == placement.node:
            self._stale[pod.key] = placement.node
            self.withdrawer.enqueue(pod.key)

    async def _withdraw(self, key: str) -> None:
        view = self._hub.view
        if key in view.unplaced and view.unplaced[key].nominated_node == self._stale.get(key):
            await self._nominate(view.unplaced[key], "")
        self._stale.pop(key, None)

    async def _steer(self, name: str) -> float | None:
        hub = self._hub
        await hub.synced.wait()
        machine = hub.view.machine(name)
        if machine is None or machine.node is None or machine.stage is Stage.LEAVING:
            return None
        if STEERING not in machine.node.taints:
            await self._nominate_all(name)
            return None
        if machine.claim and (wait := self._stays_closed_for(machine.node, machine.claim)) > 0:
            return wait
        try:
            for _ in range(_MOST_ROUNDS):
                if not await self._nominate_all(name):
                    break
                await asyncio.sleep(_SETTLE)
        except PortError as error:  # Steering only saves money, so its failure must not keep the node closed.
            log.warning("nominating pods to %s: %s", name, error)
        if node := hub.view.nodes.get(name):
            await hub.update(node, taints=tuple(taint for taint in node.taints if taint != STEERING))
        return None

    def _stays_closed_for(self, node: Node, claim: NodeClaim) -> float:
        view = self._hub.view
        if not_up_because(claim, node, overlooking=STEERING) is None:
            return 0
        daemons = [resident.pod for resident in view.fleet.residents(view.fleet.row_of[node.name])]
        if node.ready and any(
            pod.is_daemon and untolerated([STEERING], pod.spec.tolerations) for pod in daemons
        ):
            return 0  # The node may be waiting for one of these, such as a GPU's device plugin.
        return (claim.registered_at or self._hub.now()) + self._hub.config.steering_timeout - self._hub.now()

    async def _nominate_all(self, node: str) -> bool:
        """Returns whether any pod had to be nominated."""
        view, settings = self._hub.view, self._hub.config.settings
        residents = view.fleet.residents(view.fleet.row_of[node]) if node in view.fleet.row_of else []
        pods = [r.pod for r in residents if r.pod.key in view.holds and not settings.binds(r.pod)]
        astray = [pod for pod in pods if pod.nominated_node != node]
        for start in range(0, len(astray), _NOMINATIONS_AT_ONCE):
            calls = [self._nominate(pod, node) for pod in astray[start : start + _NOMINATIONS_AT_ONCE]]
            for outcome in await asyncio.gather(*calls, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
        return bool(astray)

    async def _nominate(self, pod: Pod, node: str) -> None:
        with contextlib.suppress(ConflictError):  # The pod is bound or gone.
            await self._hub.cluster.nominate(pod, node)
