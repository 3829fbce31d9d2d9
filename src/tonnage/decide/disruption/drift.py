"""The method for nodes that are no longer what their pool asks for. They are replaced at any price."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from tonnage.decide.capacity.static import REPLACES, StaticSupply, roster
from tonnage.decide.disruption.budgets import MoveRation
from tonnage.decide.disruption.candidates import Candidate
from tonnage.decide.disruption.commands import apply, commands_of
from tonnage.decide.disruption.pods import tenants
from tonnage.decide.disruption.simulation import Trial
from tonnage.decide.disruption.survey import Survey
from tonnage.model.disruption import DRIFTED
from tonnage.model.frozen import FrozenMap
from tonnage.model.objects import Event
from tonnage.model.plan import Command, Launch, Stay
from tonnage.model.pools import NodePool
from tonnage.state.view import View

_ROUNDS = 3


def drift(survey: Survey) -> list[Command]:
    """Replaces drifted nodes: empty ones, then the oldest. One stays if a pod would have no place."""
    if not survey.drifted:
        return []
    view, budgets, commands = survey.view, survey.budgets(DRIFTED), list[Command]()
    machines = survey.within(
        budgets, survey.eligible((m for m in survey.machines if m.name in survey.drifted), DRIFTED)
    )
    priced = (survey.priced(m, tenants(view, m.name)) for m in machines if not survey.is_unmovable(m.name))
    candidates = sorted(priced, key=_urgency)
    for _ in range(_ROUNDS):
        leaving = MoveRation(budgets, survey.eligibility).first(
            c for c in candidates if c.name not in survey.stays
        )
        static = [each for each in leaving if view.pools[each.machine.pool].replicas is not None]
        if not leaving or (
            commands := list(_one_for_one(survey, static) if static else _repacked(survey, leaving))
        ):
            break
    else:
        survey.wake(survey.now)
    for each in candidates:
        survey.stays.setdefault(each.name, Stay("AwaitingTurn", "other nodes go first, within the budgets"))
    for name, stay in survey.stays.items():
        message = f"it has drifted ({survey.drifted[name].message}), but {stay.message}"
        survey.stays[name] = stay._replace(message=message)
    return [structs.replace(each, message=survey.drifted[each.nodes[0]].message) for each in commands]


def _repacked(survey: Survey, leaving: Sequence[Candidate]) -> Iterator[Command]:
    trial = survey.simulator(DRIFTED).best_effort(leaving)
    if _all_have_a_place(survey, leaving, trial):
        yield from commands_of(DRIFTED, leaving, trial, survey.settings.disruption)


def _one_for_one(survey: Survey, leaving: Sequence[Candidate]) -> Iterator[Command]:
    """Replaces a static pool's nodes one for one, whether or not their pods need the room."""
    view = survey.view.snapshot()
    for each in leaving:
        pool = view.pools[each.machine.pool]
        earlier = roster(view, survey.market, pool, survey.now).replacements.get(each.name)
        launches = [] if earlier else _replacement(survey, view, pool, each.name)
        if not (earlier or launches):
            continue
        with_it = view.snapshot()
        for launch in launches:
            with_it.apply(Event(launch.claim))
        ahead = Survey(with_it, survey.market, survey.now, survey.settings, survey.memory)
        trial = ahead.simulator(DRIFTED).best_effort([each])
        if _all_have_a_place(survey, [each], trial):
            trial = trial._replace(launches=[*launches, *trial.launches], indivisible=True)
            (command,) = commands_of(DRIFTED, [each], trial, survey.settings.disruption)
            command = structs.replace(command, bought=(earlier.name,) if earlier else ())
            apply(view, command, survey.now)
            yield command


def _replacement(survey: Survey, view: View, pool: NodePool, old: str) -> list[Launch]:
    supply = StaticSupply(view, survey.market, pool, survey.settings, 1)
    for _, launch in supply.launches([old]):
        annotations = FrozenMap({**launch.claim.annotations, REPLACES: old})
        return [structs.replace(launch, claim=structs.replace(launch.claim, annotations=annotations))]
    survey.stays[old] = Stay("StaticPool", supply.held_up)
    return []


def _all_have_a_place(survey: Survey, leaving: Sequence[Candidate], trial: Trial) -> bool:
    node_of = {pod.key: each.name for each in leaving for pod in each.pods}
    stuck = {node_of[wait.pod]: wait for wait in reversed(trial.homeless) if wait.pod in node_of}
    for name, wait in stuck.items():
        survey.no_place(name, f"pod {wait.pod} would have no place: {wait.message}")
    return not stuck


def _urgency(candidate: Candidate) -> tuple[bool, float, str]:
    node = candidate.machine.node
    return bool(candidate.pods), (node.created_at or 0) if node else 0, candidate.name
