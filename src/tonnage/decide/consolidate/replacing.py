"""Moves at any price: off nodes that have drifted, and off nodes that are going whatever is planned."""

from collections.abc import Collection, Sequence

from tonnage.decide.consolidate.moves import Candidate, moves_of
from tonnage.decide.consolidate.scene import Scene, Trial
from tonnage.decide.consolidate.survey import Survey
from tonnage.decide.disruptions import Disruptions
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.ties import rules_of
from tonnage.decide.groups.pod_rules import goes_with_node
from tonnage.decide.repair import is_soon_forced
from tonnage.model.disruption import DRIFTED
from tonnage.model.labels import HOSTNAME
from tonnage.model.plan import Move, Stay, Wait
from tonnage.model.pods import Pod
from tonnage.model.protection import protected_until
from tonnage.state.heirs import heir_key
from tonnage.state.machines import Machine
from tonnage.state.view import View

_TRY_AGAIN = 5 * 60.0
_ROUNDS = 3


def drift_moves(survey: Survey) -> list[Move]:
    """Empty nodes go first, then the oldest. A node with a pod that would have no place stays."""
    if not survey.drifted:
        return []
    rations, tried = survey.rations(DRIFTED), survey.memory.drift_tried
    candidates = sorted(survey.candidates(rations), key=_urgency)
    for name, (at, stay) in tried.items():
        if survey.now < at + _TRY_AGAIN:
            survey.stays.setdefault(name, stay)
    scene, moves = survey.scene_for(DRIFTED), []
    for _ in range(_ROUNDS):
        leaving = list(rations.first(each for each in candidates if each.name not in survey.stays))
        trial = best_effort(scene, leaving) if leaving else Trial([], {}, [])
        node_of = {pod.key: each.name for each in leaving for pod in each.pods}
        stuck = {node_of[wait.pod]: wait for wait in reversed(trial.homeless) if wait.pod in node_of}
        if not stuck:
            moves = list(moves_of(DRIFTED, leaving, trial, survey.settings.disruption))
            break
        for name, wait in stuck.items():
            survey.stays[name] = Stay(
                "NoPlaceToMovePods", f"pod {wait.pod} would have no place: {wait.message}"
            )
            tried[name] = survey.now, survey.stays[name]
    else:
        survey.wake(survey.now)
    going = {name for move in moves for name in move.nodes}
    for each in candidates:
        if each.name not in going:
            survey.stays.setdefault(
                each.name, Stay("AwaitingTurn", "other nodes go first, within the budgets")
            )
            survey.wake(tried[each.name][0] + _TRY_AGAIN if each.name in tried else None)
    return moves


def orphans(view: View, machine: Machine, now: float, disruptions: Disruptions) -> list[Pod]:
    """The pods of a node that is going whose successors will need room, and have none yet."""
    return [
        pod
        for pod in view.pods_on(machine.name)
        if pod.owner and not goes_with_node(pod) and heir_key(pod) not in view.holds
        if pod.deleted_at is None or (not pod.owner.replaces_at_once and now < pod.deleted_at)
        # A pod that may stay for days would keep its new node idle for as long.
        if is_soon_forced(pod, machine, now) or not (now < protected_until(pod) or disruptions.blocker([pod]))
    ]


def forced_moves(survey: Survey, nodes: Collection[str], reason: str) -> tuple[list[Move], list[Wait]]:
    """Room for as many of their pods as can have it, and why the others have none."""
    view, disruptions = survey.view, Disruptions(survey.view)
    machines = [machine for machine in survey.machines if machine.name in nodes]
    leaving = [survey.candidate(each, orphans(view, each, survey.now, disruptions)) for each in machines]
    trial = best_effort(survey.scene_for(reason), leaving)
    return list(moves_of(reason, leaving, trial, survey.settings.disruption)), trial.homeless


def best_effort(scene: Scene, leaving: Sequence[Candidate]) -> Trial:
    """Pods keep their zones and their preferences if all of them can."""
    names = [each.name for each in leaving]
    for keep in (True, False):
        asks = [
            ask
            for each in leaving
            for pod in each.pods
            for ask in scene.asks("", [pod], keep=keep, domains=keep) or ()
        ]
        trial = scene.without(names, asks, at_any_cost=not keep)
        if len(trial.places) == len(asks):
            break
    seen = {ask.key for ask in asks}
    unplannable = prefilter(
        (pod for each in leaving for pod in each.pods if pod.key not in seen), scene.storage
    )[1]
    rules = (rule for ask in asks for rule in rules_of(ask.spec, preferences=False))
    return trial._replace(
        homeless=[*trial.homeless, *unplannable],
        indivisible=not keep and any(rule.topology_key != HOSTNAME for rule in rules),
    )


def _urgency(candidate: Candidate) -> tuple[bool, float, str]:
    node = candidate.machine.node
    return bool(candidate.pods), (node.created_at or 0) if node else 0, candidate.name
