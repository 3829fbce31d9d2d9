"""The method for nodes that are being deleted already: it finds or buys room for their pods."""

from msgspec import structs

from tonnage.decide.disruption.availability import must_wait
from tonnage.decide.disruption.commands import commands_of
from tonnage.decide.disruption.deadlines import is_soon_forced
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.decide.disruption.pods import goes_with_node
from tonnage.decide.disruption.survey import Survey
from tonnage.model.disruption import DELETED
from tonnage.model.plan import Command
from tonnage.model.pods import Pod
from tonnage.model.protection import protected_until
from tonnage.state.avoidance import Avoid
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.replacement_holds import replacement_key
from tonnage.state.view import View


def evacuation(survey: Survey) -> list[Command]:
    """Holds room for the pods of deleted nodes, and reports those that get none as homeless."""
    view, pdbs = survey.view, PdbTally(survey.view)
    going = ((m, orphans(view, m, survey.now, pdbs)) for m in survey.machines if is_evacuated(view, m))
    leaving = [survey.priced(machine, pods) for machine, pods in going if pods]
    if not leaving:
        return []
    trial = survey.simulator(DELETED).best_effort(leaving)
    survey.homeless += trial.homeless
    commands = commands_of(DELETED, leaving, trial, survey.settings.disruption)
    return [structs.replace(each, message="it is being deleted") for each in commands if each.holds]


def is_evacuated(view: View, machine: Machine) -> bool:
    """Whether it is a NodePool's node that is being deleted, and so will be drained."""
    pool, claim = view.pools.get(machine.pool), machine.claim
    is_ours = bool(claim.node_class and not claim.group if claim else pool and not view.history.is_live)
    return is_ours and machine.node is not None and machine.stage is Stage.LEAVING


def orphans(view: View, machine: Machine, now: float, pdbs: PdbTally) -> list[Pod]:
    """The pods of a node that is going whose successors will need room, and have none yet."""
    return [
        pod
        for pod in view.pods_on(machine.name)
        if pod.owner
        and not (goes_with_node(pod) or pod.is_detached)
        and replacement_key(pod) not in view.holds
        if pod.deleted_at is None or (not pod.owner.replaces_at_once and now < pod.deleted_at)
        # A pod that may stay for days would keep its new node idle for as long.
        if is_soon_forced(pod, machine, now)
        or not (
            now < protected_until(pod)
            or view.avoided.get(Avoid.VICTIM, pod.key, now)
            or pdbs.blocker([pod])
            or (pod.deleted_at is None and machine.node and machine.node.ready and must_wait(view, [pod]))
        )
    ]
