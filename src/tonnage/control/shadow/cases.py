"""Follows pods and machines from when they appear until the two sides are compared."""

from collections.abc import Callable, Iterator

from msgspec import Struct, structs

from tonnage.control.runtime.hub import Hub
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Launch, Placement, Wait
from tonnage.model.pods import Pod
from tonnage.state.machines import Machine


class PlannedNode(Struct, eq=False):
    """A node that Tonnage would have bought."""

    launch: Launch
    counted: bool = False


class Arrival(Struct, eq=False):
    """A machine that has really come, from its claim or its node on, whichever showed first."""

    machine: Machine  # As it was last seen.
    came_at: float
    for_pods: bool  # Pods were pending then, so it may have been bought for them.
    doubtful: bool
    up_at: float | None = None
    gone: bool = False


class Case(Struct, eq=False):
    """One pod: what Tonnage would have done with it, and what was done."""

    pod: Pod  # As it last was while pending.
    seen_at: float
    doubtful: bool = False
    due: bool = True  # The next plan must decide on it.
    decided_at: float = 0
    place: Placement | None = None
    planned_node: PlannedNode | None = None  # Set if `place` is on one.
    wait: Wait | None = None
    would_bind: Placement | None = None
    would_bind_at: float = 0

    node: str = ""  # Where it was really bound.
    bound_at: float = 0
    arrival: Arrival | None = None  # Set if `node` is one.
    ended: bool = False


class OpenCases:
    def __init__(self, hub: Hub, *, buys: bool, new_pod: Callable[[], None]) -> None:
        self._hub, self._buys, self._new_pod = hub, buys, new_pod
        self.cases: dict[str, Case] = {}  # By the pod's key.
        self.ended: list[Case] = []  # Their keys may be in use again.
        self.planned_nodes: dict[str, PlannedNode] = {}
        self.placeholders: dict[str, Pod] = {}
        self._arrivals: dict[str, Arrival] = {}  # Under the names of both claim and node.
        self._gone: list[Arrival] = []
        self._known: set[tuple[type, str]] = set()

    def open(self) -> None:
        """Starts following. Machines that exist or are on their way now count for both sides."""
        view = self._hub.view
        self._known = {(Node, name) for name in view.nodes}
        self._known |= {(NodeClaim, name) for name in view.claims}
        for pod in view.pods.values():
            self._on_pod(pod, gone=False)
        self._hub.listeners.append(self._on_event)

    def all_cases(self) -> Iterator[Case]:
        yield from self.cases.values()
        yield from self.ended

    def arrivals(self) -> list[Arrival]:
        return [*dict.fromkeys(self._arrivals.values()), *self._gone]

    def retire_planned_nodes(self) -> None:
        """Drops unused planned nodes at once, as reusing one would pass for a saving on a rebought node."""
        view = self._hub.view
        in_use = {case.planned_node for case in self.cases.values()}
        self.planned_nodes = {
            name: each
            for name, each in self.planned_nodes.items()
            if (each in in_use and not each.counted) or any(map(view.may_hold, each.launch.stand_ins))
        }

    def close(self, cases: set[Case], arrivals: set[Arrival]) -> None:
        self.cases = {key: case for key, case in self.cases.items() if case not in cases}
        self.ended = [case for case in self.ended if case not in cases]
        self._arrivals = {name: each for name, each in self._arrivals.items() if each not in arrivals}
        self._gone = [each for each in self._gone if each not in arrivals]

    def _on_event(self, event: Event) -> None:
        if isinstance(event.obj, Pod):
            self._on_pod(event.obj, gone=event.gone)
        elif isinstance(event.obj, Node | NodeClaim) and self._buys:
            self._on_machine(event.obj, gone=event.gone)

    def _on_pod(self, pod: Pod, *, gone: bool) -> None:
        hub, case = self._hub, self.cases.get(pod.key)
        if pod.is_placeholder:
            self.placeholders[pod.key] = pod
            if gone:
                del self.placeholders[pod.key]
            return
        if case and case.pod.uid != pod.uid:
            self._end(case)
            case = None
        if case is None:
            if gone or not pod.pending or pod.is_daemon or not hub.config.settings.plans_for(pod):
                return
            case = self.cases[pod.key] = Case(pod, hub.now())
            self._new_pod()
        if pod.node_name and not case.node:
            case.node, case.bound_at = pod.node_name, hub.now()
            case.arrival = self._arrivals.get(pod.node_name)
            if case.wait:  # What let it be bound might have let Tonnage place it too.
                case.due = True
                self._new_pod()
        elif pod.pending:
            if case.wait and pod.spec != case.pod.spec:
                case.due = True
                self._new_pod()
            # Where the other scheduler means to put it is part of the answer that Tonnage must not see.
            case.pod = structs.replace(pod, nominated_node="")
        case.doubtful = case.doubtful or not hub.cluster.current
        if gone or pod.finished or pod.deleted_at is not None:
            self._end(case)

    def _end(self, case: Case) -> None:
        case.ended = True
        self.ended.append(self.cases.pop(case.pod.key))

    def _on_machine(self, part: Node | NodeClaim, *, gone: bool) -> None:
        hub, identity = self._hub, (type(part), part.key)
        machine = hub.view.machine(part.name)
        if gone or machine is None:
            self._known.discard(identity)
            arrival = self._arrivals.pop(part.name, None) if machine is None else None
            if arrival and arrival not in self._arrivals.values():
                arrival.gone = True
                self._gone.append(arrival)
            return
        if identity not in self._known:
            self._known.add(identity)
            for_pods = any(not case.node for case in self.cases.values())
            if not (machine.node and machine.claim):
                self._arrivals[part.name] = Arrival(machine, hub.now(), for_pods, not hub.cluster.current)
            elif first := self._arrivals.get(
                (machine.claim if isinstance(part, Node) else machine.node).name
            ):
                self._arrivals[part.name] = first
        self._follow(machine)

    def _follow(self, machine: Machine) -> None:
        """Updates the machine's arrival, and merges those of a node and a claim that came separately."""
        names = [part.name for part in (machine.claim, machine.node) if part]
        found = [arrival for name in names if (arrival := self._arrivals.pop(name, None))]
        if not found:
            return
        is_new = len(found) == len(set(names))
        arrival = min(found, key=lambda each: each.came_at)
        if not is_new or len(set(found)) > 1:
            for case in self.all_cases():
                if case.arrival in found:
                    case.arrival = arrival if is_new else None
        if is_new:
            self._arrivals.update(dict.fromkeys(names, arrival))
            arrival.machine = machine
            if arrival.up_at is None and machine.node and machine.node.ready and machine.is_up:
                arrival.up_at = self._hub.now()
