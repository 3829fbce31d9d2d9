"""The method for commands that a restart cut short, whose replacements must not be bought again."""

from collections.abc import Iterator

from tonnage.decide.admission.tally import needs_of
from tonnage.decide.disruption.drifted import noted_drift
from tonnage.decide.disruption.pods import tenants
from tonnage.decide.disruption.survey import Survey
from tonnage.model.disruption import DRIFTED, EXPIRING, UNDERUTILIZED
from tonnage.model.plan import Command, Placement
from tonnage.model.pods import REPLACEMENT_HOLD, Pod
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR
from tonnage.state.machines import Machine
from tonnage.state.replacement_holds import replacement_key
from tonnage.state.view import View

_LONGEST_COMMAND = HOUR


def resumption(survey: Survey) -> list[Command]:
    """Rebuilds interrupted commands from the pods that each replacement's claim was bought for."""
    view = survey.view
    parts: list[tuple[set[str], dict[str, list[Pod]]]] = []  # The old nodes, and by replacement their pods.
    for machine in survey.machines:
        if pods := list(_unmoved(view, machine, survey.now)):
            nodes, replacements = {pod.node_name for pod in pods}, {machine.name: pods}
            for part in [part for part in parts if part[0] & nodes]:
                parts.remove(part)
                nodes, replacements = part[0] | nodes, part[1] | replacements
            parts.append((nodes, replacements))
    return [command for part in parts if (command := _command(survey, sorted(part[0]), part[1]))]


def _unmoved(view: View, machine: Machine, now: float) -> Iterator[Pod]:
    """The pods that the machine was bought to take over, and that still run where they did."""
    claim = machine.claim
    if not claim or machine.stage is Stage.LEAVING or now > (claim.created_at or 0) + _LONGEST_COMMAND:
        return
    for key in claim.planned_pods:
        pod = (
            view.pods.get(key.replace(REPLACEMENT_HOLD, "", 1))
            if REPLACEMENT_HOLD in key and key not in view.holds
            else None
        )
        if pod and pod.deleted_at is None and (pod.created_at or 0) <= (claim.created_at or 0):
            old = view.machine(pod.node_name)
            if (
                old
                and old.name != machine.name
                and old.stage is Stage.READY
                and old.name not in view.disrupting
            ):
                yield pod


def _command(survey: Survey, nodes: list[str], replacements: dict[str, list[Pod]]) -> Command | None:
    view = survey.view
    machines = [machine for name in nodes if (machine := view.machine(name))]
    reason = (
        DRIFTED
        if all(survey.drift_of(m) or (m.claim and noted_drift(m.claim)) for m in machines)
        else EXPIRING
        if survey.expiring.issuperset(nodes)
        else UNDERUTILIZED
    )
    if any(
        survey.eligibility.to_node(m, reason) or survey.eligibility.to_pods(m, reason, pdbs=False)
        for m in machines
    ):
        return None
    return Command(
        reason=reason,
        nodes=tuple(nodes),
        message="its replacement was bought before a restart",
        pods=tuple(pod for name in nodes for pod in tenants(view, name)),
        holds=tuple(
            Placement(replacement_key(pod), name, after=(pod,))
            for name, pods in replacements.items()
            if _still_fit(view, name, pods)  # If not, they are given other room once their node is tainted.
            for pod in pods
        ),
        resumed=True,
        bought=tuple(name for name in replacements if not tenants(view, name)),
    )


def _still_fit(view: View, node: str, pods: list[Pod]) -> bool:
    table, row = view.fleet.table, view.fleet.row_of[node]
    return all(amount <= table.free(resource)[row] for resource, amount in needs_of(pods).items())
