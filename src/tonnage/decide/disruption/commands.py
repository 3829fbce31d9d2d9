"""Turns the packer's answer into commands, and shows a command in the view once it has begun."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from tonnage.decide.disruption.candidates import Candidate
from tonnage.decide.disruption.simulation import Trial
from tonnage.model.disruption import DELETED, UNDERUTILIZED, DisruptionPolicy
from tonnage.model.frozen import EMPTY
from tonnage.model.labels import CAPACITY_TYPE, SPOT
from tonnage.model.objects import Event
from tonnage.model.plan import Command, Launch, Placement
from tonnage.state.replacement_holds import replacement_key
from tonnage.state.view import View


def commands_of(
    reason: str, leaving: Sequence[Candidate], trial: Trial, policy: DisruptionPolicy
) -> Iterator[Command]:
    """Splits a trial into the parts that can be carried out alone: nodes whose pods share a new node."""
    if trial.indivisible:
        yield _command(reason, leaving, trial.launches, trial, policy)
        return
    new = {launch.name: launch for launch in trial.launches}
    parts: list[tuple[list[Candidate], set[str]]] = []
    for candidate in leaving:
        keys = (*(pod.key for pod in candidate.pods), *candidate.spare)
        nodes, targets = [candidate], {trial.places.get(key, "") for key in keys} & new.keys()
        for part in [part for part in parts if part[1] & targets]:
            parts.remove(part)
            nodes, targets = part[0] + nodes, part[1] | targets
        parts.append((nodes, targets))
    for nodes, targets in parts:
        yield _command(reason, nodes, [each for name, each in new.items() if name in targets], trial, policy)


def note_begun(view: View, command: Command, now: float, names: Mapping[str, str] = EMPTY) -> None:
    """Counts a command against every limit. `names` maps its launches to the claims that they became."""
    spare = {pod.key: pod for name in command.nodes for pod in view.headroom.pop(name, ())}
    for placement in (each for each in command.spare if each.pod in spare):
        node = names.get(placement.node, placement.node)
        view.headroom[node] = (*view.headroom.get(node, ()), spare[placement.pod])
    if command.reason != DELETED:
        view.disrupting.update(dict.fromkeys(command.nodes, command.reason))
    if command.reason == UNDERUTILIZED:
        view.history.evicted(command.pods, now)
        from_spot = all(view.nodes[name].labels.get(CAPACITY_TYPE) == SPOT for name in command.nodes)
        if not from_spot and any(launch.capacity_type == SPOT for launch in command.launches):
            view.history.spot_moved_at = now


def apply(view: View, command: Command, now: float) -> None:
    """Shows the command as begun, in a view that no controller acts on."""
    for launch in command.launches:
        view.apply(Event(launch.claim))
    for hold in command.holds:
        view.hold(hold)
    note_begun(view, command, now)


def _command(
    reason: str, leaving: Sequence[Candidate], launches: list[Launch], trial: Trial, policy: DisruptionPolicy
) -> Command:
    pods = {pod.key: pod for candidate in leaving for pod in candidate.pods if pod.key in trial.places}
    new = sum(launch.effective_usd_per_hour for launch in launches)
    cost = new * policy.overlap / 3600 + sum(candidate.evictions_usd for candidate in leaving)
    saving = sum(candidate.price.effective for candidate in leaving) - new

    def for_successors(launch: Launch) -> Launch:
        moved = tuple(sorted(key for key in pods if trial.places[key] == launch.name))
        claim = structs.replace(launch.claim, planned_pods=tuple(replacement_key(pods[key]) for key in moved))
        return structs.replace(launch, claim=claim, pods=moved, stand_ins=())

    return Command(
        reason=reason,
        nodes=tuple(sorted(candidate.name for candidate in leaving)),
        pods=tuple(pods.values()),
        launches=tuple(map(for_successors, launches)),
        holds=tuple(
            Placement(replacement_key(pod), trial.places[key], after=(pod,)) for key, pod in pods.items()
        ),
        spare=tuple(
            Placement(key, trial.places[key]) for e in leaving for key in e.spare if key in trial.places
        ),
        old_usd_per_hour=sum(candidate.price.listed for candidate in leaving),
        new_usd_per_hour=sum(launch.usd_per_hour for launch in launches),
        cost_usd=cost,
        net_usd=round(saving * policy.payback / 3600 - cost, 9),
    )
