"""Makes a size unavailable to a kind of pod for a while, if a node of it was bought and did not suit."""

import logging
from collections.abc import Callable

from tonnage.control.provisioning.failures import STRAY_TAINT, stray_taints
from tonnage.control.provisioning.probes import DOUBTED, futile, kind_of
from tonnage.control.runtime.hub import Hub
from tonnage.decide.placement.holds import suits_when_empty
from tonnage.model.labels import INSTANCE_TYPE
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.model.stamps import kind_hash
from tonnage.model.taints import untolerated
from tonnage.state.avoidance import Avoid

log = logging.getLogger(__name__)

_SIZES_TRIED = 3  # After so many, the whole pool is unavailable to the pod.


class UnavailableForPods:
    def __init__(self, hub: Hub, barred: Callable[[], None], helped: Callable[[], None]) -> None:
        self._hub, self._barred, self._helped = hub, barred, helped
        hub.listeners.append(self._on_event)
        hub.release_listeners.append(self._on_release)

    def _on_event(self, event: Event) -> None:
        """Ends the doubt about a kind of pod, once one of them is bound."""
        pod, view = event.obj, self._hub.view
        if not (isinstance(pod, Pod) and view.avoided.has_any(Avoid.UNHELPED)) or event.gone:
            return
        machine = view.machine(pod.node_name)
        if (
            machine
            and machine.claim
            and pod.key in machine.claim.planned_pods
            and not view.only_status_changed
        ):
            view.avoided.forget(Avoid.UNHELPED, kind_of(pod))
            self._helped()

    def _on_release(self, pod: Pod, placement: Placement) -> None:
        hub, view, now = self._hub, self._hub.view, self._hub.now()
        machine = view.machine(placement.node)
        if not (machine and machine.node and machine.node.ready and machine.claim) or machine.stalled:
            return
        if pod.key not in machine.claim.planned_pods or suits_when_empty(view, pod, machine.name):
            return
        self._bar(pod, machine.group or machine.pool, machine.claim, now)
        view.avoided.add(Avoid.UNHELPED, kind_of(pod), now, DOUBTED)
        if strays := untolerated(stray_taints(machine.node, machine.claim), pod.spec.tolerations):
            hub.note_failed(machine.claim, STRAY_TAINT, f"it came with the undeclared taint {strays[0]}")
        size = machine.claim.labels.get(INSTANCE_TYPE, "")
        message = f"Node {machine.name} ({size}) was bought for this pod and does not suit it"
        log.warning("%s: %s", pod.key, message)
        hub.cluster.announce(pod, "PurchaseDidNotHelp", message, warning=True)

    def _bar(self, pod: Pod, pool: str, claim: NodeClaim, now: float) -> None:
        avoided, spec = self._hub.view.avoided, kind_hash(pod.spec)
        key = spec, pool, claim.labels.get(INSTANCE_TYPE, "")
        if avoided.get(Avoid.OFFERING_FOR_POD, key, now):  # One batch fails as one.
            return
        barred = {key, *(k for k in avoided.remembered(Avoid.OFFERING_FOR_POD, now) if k[:2] == key[:2])}
        if claim.group or len(barred) >= _SIZES_TRIED:
            barred.add((spec, pool, ""))
        for each in sorted(barred):  # The earlier ones too, or they could take turns for ever.
            avoided.add(Avoid.OFFERING_FOR_POD, each, now, futile(self._hub.config))
        self._barred()
