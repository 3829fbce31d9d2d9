"""The answer to a new or changed pod or workload, in a namespace that has opted in."""

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.pods import SCHEDULER_NAME, YUNIKORN
from tonnage.web.review import Answer, Request, dig, put
from tonnage.web.settings import Settings
from tonnage.web.stamping import WORKLOADS, stamp_pod, stamp_workload

MIRROR = "kubernetes.io/config.mirror"
KUBELETS = "system:nodes"
_DEFAULT_SCHEDULER = "default-scheduler"
_EVERY_SCHEDULER = "*"


class Routing(Struct, frozen=True):
    scheduler: str = SCHEDULER_NAME
    taken_over: frozenset[str] = frozenset()  # Schedulers whose pods are routed too.


def mutate(request: Request, settings: Settings, routing: Routing, *, routed: bool) -> Answer:
    """Stamps the user on a pod or workload and, if the namespace is `routed`, sets a pod's scheduler."""
    kind = request.kind.group, request.kind.kind
    if request.object is None:
        return Answer()
    if kind in WORKLOADS:
        return Answer() if settings.bypass_auth else stamp_workload(request, settings)
    if kind != ("", "Pod") or _is_mirror(request):
        return Answer()
    answer = Answer() if settings.bypass_auth else stamp_pod(request, settings)
    if answer.denial or not routed or request.operation != "CREATE":
        return answer
    named = dig(request.object, "spec", "schedulerName") or _DEFAULT_SCHEDULER
    if named == routing.scheduler:
        return answer
    is_ours = named in (SCHEDULER_NAME, YUNIKORN)
    if named in (_DEFAULT_SCHEDULER, *routing.taken_over) or (
        _EVERY_SCHEDULER in routing.taken_over and not is_ours
    ):
        change = put(request.object, ("spec", "schedulerName"), routing.scheduler)
        return replace(answer, patch=(*answer.patch, change))
    if is_ours:
        return answer
    return replace(
        answer, warnings=(f"the pod names the scheduler {named}, so it is in no queue of Tonnage",)
    )


def _is_mirror(request: Request) -> bool:
    """Whether a kubelet is creating a mirror pod. The annotation alone can be written by anyone."""
    marked = dig(request.object, "metadata", "annotations", MIRROR) is not None
    return marked and KUBELETS in request.user_info.groups
