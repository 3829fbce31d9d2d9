"""A trial as moves: priced, and split into the parts that can be carried out alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from tonnage.decide.consolidate.appraisal import Ideal, Price
from tonnage.decide.consolidate.scene import Trial
from tonnage.model.disruption import UNDERUTILIZED, DisruptionPolicy
from tonnage.model.labels import CAPACITY_TYPE, SPOT, ZONE
from tonnage.model.plan import Launch, Move, Placement
from tonnage.model.pods import Pod
from tonnage.state.heirs import heir_key
from tonnage.state.machines import Machine
from tonnage.state.view import View


class Candidate(NamedTuple):
    machine: Machine
    pods: tuple[Pod, ...]
    price: Price
    evictions_usd: float = 0
    ideal: Ideal = Ideal(0, False)
    spare: tuple[str, ...] = ()  # Keys of the headroom that it holds.

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def zone(self) -> str:
        return self.machine.labels.get(ZONE, "")

    @property
    def waste(self) -> float:
        return max(self.price.effective - self.ideal.usd_per_hour, 0)

    @property
    def is_spot(self) -> bool:
        return self.machine.labels.get(CAPACITY_TYPE) == SPOT

    @property
    def would_be_spot(self) -> bool:
        return self.ideal.is_spot and not self.is_spot


def moves_of(
    reason: str, leaving: Sequence[Candidate], trial: Trial, policy: DisruptionPolicy
) -> Iterator[Move]:
    """Nodes belong to one move if their pods share a new node."""
    new = {launch.name: launch for launch in trial.launches}
    parts: list[tuple[list[Candidate], set[str]]] = []
    for candidate in leaving:
        keys = (*(pod.key for pod in candidate.pods), *candidate.spare)
        nodes, targets = [candidate], {trial.places.get(key, "") for key in keys} & new.keys()
        for part in [part for part in parts if trial.indivisible or part[1] & targets]:
            parts.remove(part)
            nodes, targets = part[0] + nodes, part[1] | targets
        parts.append((nodes, targets))
    for nodes, targets in parts:
        yield _move(reason, nodes, [launch for name, launch in new.items() if name in targets], trial, policy)


def note_begun(view: View, move: Move, now: float) -> None:
    """It counts against every limit from now, so that the next search does not use the same allowance."""
    view.moving.update(dict.fromkeys(move.nodes, move.reason))
    if move.reason != UNDERUTILIZED:
        return
    view.history.evicted(move.pods, now)
    from_spot = all(view.nodes[name].labels.get(CAPACITY_TYPE) == SPOT for name in move.nodes)
    if not from_spot and any(launch.capacity_type == SPOT for launch in move.launches):
        view.history.spot_moved_at = now


def move_headroom(view: View, move: Move, names: Mapping[str, str]) -> None:
    """`names` has the claims that its launches became."""
    pods = {pod.key: pod for name in move.nodes for pod in view.headroom.pop(name, ())}
    for placement in (each for each in move.spare if each.pod in pods):
        node = names.get(placement.node, placement.node)
        view.headroom[node] = (*view.headroom.get(node, ()), pods[placement.pod])


def needless(leaving: Sequence[Candidate], launches: Sequence[Launch]) -> list[Candidate]:
    """Those that would be replaced by their like. Keeping them, fullest first, saves their evictions."""
    bought = Counter((each.claim.group or each.pool, each.usd_per_hour) for each in launches)
    kept = []
    for candidate in sorted(leaving, key=lambda candidate: candidate.waste):
        kind = candidate.machine.group or candidate.machine.pool, candidate.price.listed
        if bought[kind] > 0:
            bought[kind] -= 1
            kept.append(candidate)
    return kept


def _move(
    reason: str, leaving: list[Candidate], launches: list[Launch], trial: Trial, policy: DisruptionPolicy
) -> Move:
    pods = {pod.key: pod for candidate in leaving for pod in candidate.pods if pod.key in trial.places}
    new = sum(launch.effective_usd_per_hour for launch in launches)
    cost = new * policy.overlap / 3600 + sum(candidate.evictions_usd for candidate in leaving)
    saving = sum(candidate.price.effective for candidate in leaving) - new
    return Move(
        reason=reason,
        nodes=tuple(sorted(candidate.name for candidate in leaving)),
        launches=tuple(_for_heirs(launch, pods) for launch in launches),
        heirs=tuple(Placement(heir_key(pod), trial.places[key], after=(pod,)) for key, pod in pods.items()),
        spare=tuple(
            Placement(key, trial.places[key]) for e in leaving for key in e.spare if key in trial.places
        ),
        old_usd_per_hour=sum(candidate.price.listed for candidate in leaving),
        new_usd_per_hour=sum(launch.usd_per_hour for launch in launches),
        cost_usd=cost,
        net_usd=round(saving * policy.payback / 3600 - cost, 9),
    )


def _for_heirs(launch: Launch, pods: dict[str, Pod]) -> Launch:
    moved = tuple(key for key in launch.pods if key in pods)
    claim = structs.replace(launch.claim, planned_pods=tuple(heir_key(pods[key]) for key in moved))
    return structs.replace(launch, claim=claim, pods=moved, stand_ins=())
