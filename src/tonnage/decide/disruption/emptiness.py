"""The method for a NodePool's nodes that run nothing but daemons."""

import math

from tonnage.decide.disruption.budgets import Ration
from tonnage.decide.disruption.candidates import Candidate, pool_objection, protection
from tonnage.decide.disruption.pods import STUCK_SECONDS, goes_with_node
from tonnage.decide.disruption.survey import Survey, running_clocks
from tonnage.model.disruption import EMPTY
from tonnage.model.plan import Command, Stay
from tonnage.model.protection import is_protected_pod
from tonnage.state.machines import Machine
from tonnage.state.view import View


def emptiness(survey: Survey) -> list[Command]:
    """Removes nodes that have been empty for consolidateAfter, in the order in which they fell due."""
    view, due = survey.view, []
    survey.clocks |= running_clocks(survey.view, of_groups=False)
    machines = (view.machine(name) for name in sorted(view.nodes) if is_empty(view, name))
    empty = [machine for machine in machines if machine and not machine.group]
    for machine in survey.eligible(empty, EMPTY):
        if _is_shutting_down(survey, machine):
            continue
        since = survey.unneeded_since(machine, EMPTY, _by_ages(machine))
        since = max(since, view.history.used_at.get(machine.name, since))
        survey.keep_clock(machine, EMPTY, since)
        quiet_for = view.pools[machine.pool].consolidate_after or 0
        if survey.now >= (at := since + max(quiet_for, survey.settings.disruption.empty_for)):
            due.append((at, machine.name, machine))
        else:
            message = f"it is empty, but not yet for consolidateAfter, {quiet_for:g} s"
            survey.stays[machine.name] = Stay("NotQuiet", message)
            survey.wake(at)
    ration = Ration(survey.budgets(EMPTY))
    for _, name, machine in sorted(due):
        if stay := ration.refusal(machine):
            survey.stays[name] = stay._replace(message=f"it is empty, but {stay.message}")
        else:
            ration.add(Candidate(machine))
    for machine in empty:
        if machine.name in survey.stays and survey.drift_of(machine):  # Drift has the last word on it.
            del survey.stays[machine.name]
    return [Command(reason=EMPTY, nodes=(each.name,), message="no pod needs it") for each in ration.machines]


def is_empty(view: View, name: str) -> bool:
    """Whether all its pods go with it or are terminating, and no room on it is held."""
    fleet = view.fleet
    pods = (fleet.census.residents[key].pod for key in fleet.pods_on[fleet.row_of[name]])
    return name not in view.headroom and all(
        goes_with_node(pod) or pod.deleted_at is not None for pod in pods
    )


def stays_when_empty(view: View, machine: Machine, now: float) -> bool:
    """Whether its pool or an annotation would keep the node even if nothing else did."""
    pool = view.pools.get(machine.pool)
    if not (machine.group or (pool and pool.node_class and not pool_objection(pool, EMPTY))):
        return True
    staying = (pod for pod in view.pods_on(machine.name) if pod.deleted_at is None)
    return bool(protection(machine)) or any(is_protected_pod(pod, now) for pod in staying)


def _is_shutting_down(survey: Survey, machine: Machine) -> bool:
    for pod in survey.view.pods_on(machine.name):
        if not goes_with_node(pod) and survey.now < (stuck_at := (pod.deleted_at or 0) + STUCK_SECONDS):
            survey.stays[machine.name] = Stay("PodTerminating", f"pod {pod.key} is still shutting down")
            survey.wake(stuck_at)
            return True
    return False


def _by_ages(machine: Machine) -> float:
    claim, node = machine.claim, machine.node
    moments = [claim.last_pod_event_at, claim.initialized_at] if claim else []
    moments.append(node.created_at if node else None)
    return max((at for at in moments if at is not None), default=-math.inf)
