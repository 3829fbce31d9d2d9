"""Room for the successor of a pod that is to be evicted, held until its controller has made one."""

from collections.abc import Iterable, Mapping

from msgspec import structs

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import HOSTNAME
from tonnage.model.plan import Placement
from tonnage.model.pods import REPLACEMENT_HOLD, STAND_IN, Controller, Phase, Pod
from tonnage.model.resources import total
from tonnage.state.queues.gangs import covers


def replacement_key(pod: Pod) -> str:
    return f"{pod.namespace}/{REPLACEMENT_HOLD}{pod.name}"


def as_successor(pod: Pod, controller: Controller | None) -> Pod:
    """Returns the pod as its controller would make it again: never resized, with new ephemeral volumes."""
    if own := pod.ephemeral_claims:
        claims = tuple(STAND_IN + name if name in own else name for name in pod.volume_claims)
        pod = structs.replace(pod, volume_claims=claims)
    if not (pod.resized and controller):
        return pod
    # What the template does not name came from admission, as a sidecar or a default, and will come again.
    containers = (
        {**pod.resized.get(name, EMPTY), **controller.containers.get(name, EMPTY)}
        for name in dict.fromkeys((*pod.resized, *controller.containers))
    )
    summed, floor = total(containers), controller.requests  # An init container may need more.
    requests = {name: max(summed.get(name, 0), floor.get(name, 0)) for name in (*floor, *summed)}
    spec = structs.replace(pod.spec, requests=FrozenMap({name: n for name, n in requests.items() if n}))
    return structs.replace(pod, spec=spec, resized=EMPTY)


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
        ready_at=None,
        deleted_at=None,
    )


def inheritance(
    successor: Pod, vacant: Iterable[Placement], stand_ins: Mapping[str, Pod]
) -> Placement | None:
    """Picks, among replacement holds whose pods are leaving, the one meant for this new pod."""
    suitable = [
        hold
        for hold in vacant
        if (hold.after[0].namespace, hold.after[0].owner) == (successor.namespace, successor.owner)
        and covers(stand_ins[hold.pod].spec, successor.spec)
        and (
            not successor.volume_claims
            or successor.name == hold.after[0].name
            or successor.lasting_claims == hold.after[0].lasting_claims
        )
    ]
    node = successor.node_name
    return min(
        suitable, key=lambda hold: (hold.after[0].name != successor.name, hold.node != node), default=None
    )


def must_follow(pod: Pod) -> bool:
    """Whether the pod must be gone before its successor can start, even on another node."""
    return bool(pod.lasting_claims) or any(term.topology_key != HOSTNAME for term in pod.spec.anti_affinity)
