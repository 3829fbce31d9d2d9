"""The cluster as it would be if Tonnage, and nobody else, had answered the pods that are being followed."""

from collections import Counter

from msgspec import Struct, structs

from tonnage.control.shadow.cases import OpenCases
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.state.machines import Machine
from tonnage.state.view import View


class Rewind(Struct, frozen=True, kw_only=True):
    """Changes to apply to a snapshot. It holds only values, so that a thread may apply it."""

    machines: list[Machine]  # To remove, as are the absent pods.
    absent: list[Pod]
    pending: list[Pod]  # To put back as they were.
    claims: list[NodeClaim]
    holds: list[Placement]

    def applied(self, real: View) -> View:
        view = real.snapshot()
        for pod in self.absent:
            view.apply(Event(pod, gone=True))
        for pod in self.pending:
            view.apply(Event(pod))
        for machine in self.machines:
            if machine.node:
                view.apply(Event(machine.node, gone=True))
            if machine.claim:
                view.apply(Event(machine.claim, gone=True))
        living = (m for m in self.machines if m.claim and m.claim.deleted_at is None)
        for name, count in Counter(machine.group for machine in living).items():
            if (group := view.groups.get(name)) and group.target:
                view.apply(Event(structs.replace(group, target=max(group.target - count, 0))))
        for claim in self.claims:
            view.apply(Event(claim))
        for hold in self.holds:
            view.hold(hold)
        return view


def rewind_of(open_cases: OpenCases, view: View) -> Rewind:
    # Tonnage holds a gang's room without pods, so YuniKorn's placeholders would take it twice.
    absent, pending, holds = list(open_cases.placeholders.values()), [], []
    for case in open_cases.cases.values():
        if case.planned_node and case.planned_node.launch.name not in open_cases.planned_nodes:
            absent.append(case.pod)  # Its node has been paid for, and must not be bought again.
        elif case.due or case.place or not case.node:
            pending.append(case.pod)
            holds += [case.place] if case.place else []
    hidden = (each.machine.name for each in open_cases.arrivals() if each.for_pods and not each.gone)
    return Rewind(
        machines=list(filter(None, map(view.machine, hidden))),
        absent=absent,
        pending=pending,
        claims=[planned_node.launch.claim for planned_node in open_cases.planned_nodes.values()],
        holds=holds,
    )
