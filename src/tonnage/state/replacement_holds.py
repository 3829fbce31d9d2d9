"""Room for the successor of a pod that is to be evicted, held until its controller has made one."""

from collections.abc import Iterable

from msgspec import structs

from tonnage.model.labels import HOSTNAME
from tonnage.model.plan import Placement
from tonnage.model.pods import REPLACEMENT_HOLD, Phase, Pod
from tonnage.state.queues.gangs import covers


def replacement_key(pod: Pod) -> str:
    return f"{pod.namespace}/{REPLACEMENT_HOLD}{pod.name}"


def replacement_stand_in(pod: Pod) -> Pod:
    """Returns the stand-in for a pod's successor. Its hold comes `after` the pod, so they never clash."""
    return structs.replace(
        pod,
        name=f"{REPLACEMENT_HOLD}{pod.name}",
        uid="",
        node_name="",
        nominated_node="",
        steered_to=(),
        phase=Phase.PENDING,
        ready=False,
        unschedulable=True,
        started_at=None,
        deleted_at=None,
    )


def inheritance(successor: Pod, vacant: Iterable[Placement]) -> Placement | None:
    """Picks, among replacement holds whose pods are leaving, the one meant for this new pod."""
    suitable = [
        hold
        for hold in vacant
        if (hold.after[0].namespace, hold.after[0].owner) == (successor.namespace, successor.owner)
        and covers(hold.after[0].spec, successor.spec)
        and (
            not successor.volume_claims
            or successor.name == hold.after[0].name
            or _volumes(successor) == _volumes(hold.after[0])
        )
    ]
    node = successor.node_name
    return min(
        suitable, key=lambda hold: (hold.after[0].name != successor.name, hold.node != node), default=None
    )


def _volumes(pod: Pod) -> list[str]:
    """Returns the pod's volume claim names, without the pod-name prefix that ephemeral ones have."""
    return [claim.removeprefix(f"{pod.name}-") for claim in pod.volume_claims]


def must_follow(pod: Pod) -> bool:
    """Whether the pod must be gone before its successor can start, even on another node."""
    return bool(pod.volume_claims) or any(term.topology_key != HOSTNAME for term in pod.spec.anti_affinity)
