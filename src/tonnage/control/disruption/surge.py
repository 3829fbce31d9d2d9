"""Leaves no pod detached from its ReplicaSet once its drain has ended, also after a crash."""

from tonnage.control.disruption.drain import evict
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Reconciler
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage


class DetachedPods:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.reconciler = Reconciler(hub, "reattaching pod", self._reconcile, 2)
        hub.listeners.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        if isinstance(pod := event.obj, Pod) and pod.is_detached and not event.gone:
            self.reconciler.enqueue_in(self._hub.config.vm_poll, pod.key)

    async def _reconcile(self, key: str) -> float | None:
        hub, view = self._hub, self._hub.view
        pod = view.pods.get(key)
        if pod is None or not pod.is_detached or pod.deleted_at is not None:
            return None
        machine = view.machine(pod.node_name)
        is_draining = pod.node_name in view.disrupting or (machine and machine.stage is Stage.LEAVING)
        if not (hub.synced.is_set() and hub.cluster.current) or (is_draining and not pod.finished):
            return hub.config.vm_poll
        if (controller := view.controller_of(pod)) and controller.replicas:
            await hub.cluster.reattach(pod)  # Its ReplicaSet then has one too many, and ends the least Ready.
        elif hub.may_act:
            await evict(hub, pod, "SurgeEnded")  # Its ReplicaSet would have ended it, and cannot now.
        return hub.config.vm_poll
