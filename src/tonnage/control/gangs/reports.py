"""Writes the status of PodGroups and ProvisioningRequests."""

from collections.abc import Iterable

from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.supervisor import Reconciler
from tonnage.decide.admission.deadlines import has_ready_room
from tonnage.model.gangs import GroupPhase, PodGroup, ProvisioningRequest, RequestState
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Wait
from tonnage.model.pods import Pod
from tonnage.state.queues.applications import pod_group_key, request_key
from tonnage.state.queues.gangs import tag_of
from tonnage.state.queues.terms import BOOKED_FOR

_POLL = 2.0
_GIVE_UP_AFTER = 7 * 86400.0
_VOLCANO = "volcano"


class GangReports:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._waits: dict[str, Wait] = {}  # By the gang's tag: why the latest plan gave it no room.
        self._told: dict[str, tuple[object, ...]] = {}  # By ProvisioningRequest.
        self.pod_groups = Reconciler(hub, "pod group", self._report_pod_group, 2)
        self.provisioning_requests = Reconciler(hub, "ProvisioningRequest", self._report_request, 2)
        hub.listeners.append(self._on_event)
        hub.hold_listeners.append(self._on_hold)

    def planned(self, stand_in_waits: Iterable[Wait]) -> None:
        self._waits = {tag_of(wait.pod): wait for wait in stand_in_waits}
        for key in self._hub.view.ledger.provisioning_requests:
            self.provisioning_requests.enqueue(key)

    def _on_hold(self, placement: Placement) -> None:
        ledger, pod = self._hub.view.ledger, self._hub.view.pods.get(placement.pod)
        if (
            ledger.provisioning_requests
            and pod
            and (application := ledger.application(pod))
            and not application.first.name
        ):
            self.provisioning_requests.enqueue(application.name)

    def _on_event(self, event: Event) -> None:
        obj = event.obj
        if isinstance(obj, ProvisioningRequest):
            self.provisioning_requests.enqueue(obj.key)
        elif isinstance(obj, PodGroup) and obj.volcano:
            self.pod_groups.enqueue(obj.key)
        elif isinstance(obj, Pod) and (ref := obj.submission.pod_group) and ref.volcano:
            self.pod_groups.enqueue(ref.key(obj.namespace))

    async def _report_pod_group(self, key: str) -> None:
        """Advances a PodGroup's phase. One with no pods is ours only if Tonnage replaces Volcano."""
        hub = self._hub
        await hub.synced.wait()
        ledger, names = hub.view.ledger, hub.config.settings.scheduler_names
        group, application = ledger.pod_groups.get(key), ledger.applications.get(pod_group_key(key))
        if group is None or group.phase not in (GroupPhase.PENDING, GroupPhase.INQUEUE):
            return
        if application and application.gang and application.running and application.gang.is_served:
            await hub.cluster.report_pod_group(group, GroupPhase.RUNNING)
        elif group.phase is GroupPhase.PENDING and (application or names is None or _VOLCANO in names):
            await hub.cluster.report_pod_group(group, GroupPhase.INQUEUE)

    async def _report_request(self, key: str) -> float | None:
        hub = self._hub
        await hub.synced.wait()
        provisioning_request = hub.view.ledger.provisioning_requests.get(key)
        if provisioning_request is None or provisioning_request.state in (
            RequestState.EXPIRED,
            RequestState.FAILED,
        ):
            self._told.pop(key, None)
            return None
        if provisioning_request.state is RequestState.PROVISIONED:
            if (left := (provisioning_request.provisioned_at or 0) + BOOKED_FOR - hub.now()) > 0:
                return left
            verdict = RequestState.EXPIRED, "CapacityReservationTimeExpired", "Its room is held no longer"
        else:
            verdict = self._verdict(provisioning_request)
        if self._told.get(key) != (provisioning_request.uid, *verdict):
            await hub.cluster.report_request(provisioning_request, *verdict)
            self._told[key] = provisioning_request.uid, *verdict
        application = hub.view.ledger.applications.get(request_key(key))
        return (
            _POLL
            if application and application.active and provisioning_request.state is RequestState.ACCEPTED
            else None
        )

    def _verdict(self, provisioning_request: ProvisioningRequest) -> tuple[RequestState, str, str]:
        view = self._hub.view
        application = view.ledger.applications[request_key(provisioning_request.key)]
        gang = application.gang
        assert gang is not None
        wait = self._waits.get(gang.tag)
        if provisioning_request.fault:
            return RequestState.ACCEPTED, "MissingPodTemplates", provisioning_request.fault
        if gang.terms.is_too_large:
            return RequestState.FAILED, "TooLarge", f"It {gang.terms.fault}. Split it"
        if has_ready_room(view, application, gang):
            reason = "CapacityIsProvisioned" if provisioning_request.buys else "CapacityIsFound"
            return (
                RequestState.PROVISIONED,
                reason,
                "Room for all of its pods is Ready, and held for 10 minutes",
            )
        if wait is None or not gang.lacks_room:
            return (
                RequestState.ACCEPTED,
                "CapacityIsNotProvisioned",
                "Its room is being planned, or is starting",
            )
        is_old = self._hub.now() > (provisioning_request.created_at or self._hub.now()) + _GIVE_UP_AFTER
        state = RequestState.FAILED if provisioning_request.no_retry or is_old else RequestState.ACCEPTED
        return state, "CapacityIsNotFound", f"{wait.message}. {wait.fix}"
