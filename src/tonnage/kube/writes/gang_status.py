"""What Tonnage reports on PodGroups and ProvisioningRequests."""

import time

from tonnage.kube.client.errors import NotFoundError
from tonnage.kube.client.store import Store, path
from tonnage.kube.wire.kinds import KINDS, VOLCANO_GROUP
from tonnage.kube.writes import fields
from tonnage.kube.writes.fields import Json
from tonnage.model.gangs import GroupPhase, PodGroup, ProvisioningRequest, RequestState
from tonnage.model.nodes import Condition

_VOLCANO = KINDS[VOLCANO_GROUP]


async def report_pod_group(store: Store, group: PodGroup, phase: GroupPhase) -> None:
    """Writes a PodGroup's status, unless it is scheduler-plugins', whose own controller does that."""
    if not group.volcano or phase is GroupPhase.OTHER:
        return

    def change(stored: Json) -> Json:
        present = (stored.get("status") or {}).get("phase")
        return {} if present == phase.value else {"status": {"phase": phase.value}}

    sub = "status"
    try:
        await store.client.request("GET", path(_VOLCANO, group.key, sub))
    except NotFoundError:  # Some releases of the CRD keep the status in the object itself.
        sub = ""
    await store.amend(_VOLCANO, group, change, sub)


async def report_request(
    store: Store, provisioning_request: ProvisioningRequest, state: RequestState, reason: str, message: str
) -> None:
    if state is RequestState.NEW:
        return
    wanted = [Condition(state.value, True, reason, message)]
    if state is RequestState.ACCEPTED:
        wanted = [Condition("Accepted", True), Condition("Provisioned", False, reason, message)]
    elif state is RequestState.PROVISIONED:
        wanted.insert(0, Condition("Accepted", True))

    def change(stored: Json) -> Json:
        before = (stored.get("status") or {}).get("conditions") or []
        written = fields.conditions(wanted, before, stored["metadata"]["generation"], time.time())
        after = list({found["type"]: found for found in (*before, *written)}.values())
        return {} if after == before else {"status": {"conditions": after}}

    for kind in KINDS["ProvisioningRequest"].versions():
        if await store.find(kind, provisioning_request):
            await store.amend(kind, provisioning_request, change, "status")
            return
