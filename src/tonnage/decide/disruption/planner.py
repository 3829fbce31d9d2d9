"""Decides which nodes go now, and why each of the others stays."""

from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from tonnage.decide.disruption.baseline import one_replacement, unrestrained
from tonnage.decide.disruption.candidates import identity_of
from tonnage.decide.disruption.consolidation import consolidation
from tonnage.decide.disruption.drift import drift, early_expiry
from tonnage.decide.disruption.emptiness import emptiness
from tonnage.decide.disruption.evacuation import evacuation
from tonnage.decide.disruption.forced import expiry, interruption, repair, surplus
from tonnage.decide.disruption.resumption import resumption
from tonnage.decide.disruption.survey import Memory, Survey
from tonnage.decide.disruption.uninitialized import uninitialized
from tonnage.decide.disruption.unneeded import unneeded
from tonnage.decide.settings import Settings
from tonnage.model.market import Market
from tonnage.model.plan import Command, Stay, Wait
from tonnage.state.avoidance import Avoid, Backoff
from tonnage.state.history import Unneeded
from tonnage.state.view import View

# A method finds the nodes that go for one reason, and tells the survey why its other nodes stay.
Method = Callable[[Survey], list[Command]]

FORCED: tuple[Method, ...] = (interruption, repair, expiry, surplus)
PROMPT: tuple[Method, ...] = (resumption, evacuation, uninitialized, emptiness, unneeded)
# These ask the packer, and so take longest.
SEARCHES: tuple[Method, ...] = (drift, early_expiry, consolidation)
METHODS = (*FORCED, *PROMPT, *SEARCHES)

AWAITING_TURN = Stay("AwaitingTurn", "other nodes go first")
_DRIFT_RETRY = 5 * 60.0


class Disruption(Struct, frozen=True, kw_only=True):
    commands: list[Command]
    stays: dict[str, Stay]
    homeless: list[Wait]  # Pods whose node goes in any case, and for which no other can be had.
    drifted: set[str]
    clocks: dict[str, Unneeded | None]  # Nodes that are not needed, or None for one that is needed again.
    unmovable: dict[str, Stay]  # Nodes whose pods were just found to have no other place.
    changes_at: float | None  # When the answer could next change with no event to announce it.


def plan(
    view: View,
    market: Market,
    now: float,
    settings: Settings,
    memory: Memory | None = None,
    methods: Sequence[Method] = METHODS,
) -> Disruption:
    """Returns the commands of the first method that has any. Ask again once those have begun.

    With all methods, every node is in a command or has a reason to stay.
    """
    survey = Survey(
        view, market, now, unrestrained(settings) if settings.first_fit else settings, memory or Memory()
    )
    commands: list[Command] = []
    stays: dict[str, Stay] = {}
    for method in methods:
        commands = (one_replacement if settings.first_fit and method is consolidation else method)(survey)
        stays, survey.stays = survey.stays | stays, {}
        if commands:
            break
    if methods is METHODS:
        stays = {machine.name: AWAITING_TURN for machine in survey.machines} | stays
    going = {name for command in commands for name in command.nodes}
    return Disruption(
        commands=[
            structs.replace(each, identities=tuple(identity_of(view, name) for name in each.nodes))
            for each in commands
        ],
        stays={name: stay for name, stay in stays.items() if name not in going},
        homeless=survey.homeless,
        drifted=set(survey.drifted) if drift in methods else set(),
        clocks=survey.clocks,
        unmovable=survey.unmovable,
        changes_at=survey.changes_at,
    )


def remember(view: View, found: Disruption, now: float, settings: Settings) -> None:
    """Keeps in the view what the next plan must know of this one."""
    for name, stay in found.unmovable.items():
        machine = view.machine(name)
        seconds = (
            settings.groups.unremovable_node_recheck_timeout if machine and machine.group else _DRIFT_RETRY
        )
        view.avoided.add(Avoid.UNMOVABLE, name, now, Backoff(seconds), *stay)
    if (clocks := view.history.unneeded) is not None:
        for name, clock in found.clocks.items():
            if clock and name in view.nodes:
                clocks[name] = clock
            else:
                clocks.pop(name, None)
