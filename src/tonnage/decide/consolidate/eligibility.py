"""Which nodes may be emptied, and why each of the others stays."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from tonnage.decide.admit.tally import Tally, needs_of
from tonnage.decide.disruptions import Disruptions
from tonnage.decide.groups import markers
from tonnage.decide.groups.health import cluster_fault
from tonnage.decide.groups.limits import totals
from tonnage.decide.groups.pod_rules import PodRules, goes_with_node
from tonnage.decide.groups.unneeded import examine
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DRIFTED, NO_SCALE_DOWN
from tonnage.model.labels import DO_NOT_DISRUPT, HOSTNAME, is_protected
from tonnage.model.plan import Stay
from tonnage.model.pods import Pod
from tonnage.model.pools import Consolidation
from tonnage.model.protection import protected_until
from tonnage.state.fleet import Stage
from tonnage.state.history import HOUR, Workload, workload_of
from tonnage.state.machines import Machine
from tonnage.state.queues.accounts import Account
from tonnage.state.view import View


def tenants(view: View, node: str) -> list[Pod]:
    """The pods that must be evicted to empty the node."""
    return [pod for pod in view.pods_on(node) if not goes_with_node(pod) and pod.deleted_at is None]


def inseparable(view: View, pod: Pod) -> list[Pod]:
    """With it, the pods that must share its node. While one stays, the successor of another has no place."""
    if not any(term.topology_key == HOSTNAME for term in pod.spec.affinity):
        return [pod]
    finds, group = view.fleet.census.finds, [pod]
    others = [each for each in tenants(view, pod.node_name) if each.key != pod.key]
    for member in group:
        terms = [term for term in member.spec.affinity if term.topology_key == HOSTNAME]
        for each in [each for each in others if any(finds(term.pods, each) for term in terms)]:
            others.remove(each)
            group.append(each)
    return group


def quiet_since(view: View, machine: Machine) -> float:
    """When a pod last came to the node or left it, as far as is known."""
    claim, node, history = machine.claim, machine.node, view.history
    moments = [history.since, history.pod_events.get(machine.name), node.created_at if node else None]
    moments += [claim.last_pod_event_at, claim.initialized_at] if claim else []
    moments += [pod.started_at or pod.created_at for pod in view.pods_on(machine.name) if not pod.is_daemon]
    return max(at for at in moments if at is not None)


class Eligibility:
    def __init__(self, view: View, now: float, settings: Settings) -> None:
        self._view, self._now, self._settings = view, now, settings
        self._disruptions = Disruptions(view)
        self.changes_at = math.inf  # When time alone could next lift an objection.

    def objection(self, machine: Machine, reason: str) -> Stay | None:
        """To choosing the node now."""
        if not self._settings.caps.scale_down:
            return Stay("ScaleDownDisabled", NO_SCALE_DOWN)
        if stay := self.to_node(machine) or (None if reason == DRIFTED else self._to_timing(machine)):
            return stay
        if (rest := self._view.history.resting.get(machine.name)) and self._now < rest.until:
            self._wake(rest.until)
            return self.to_pods(machine, reason) or Stay(
                "Resting", "an attempt to empty it was undone lately"
            )
        if self.overrides_pods(machine, reason):
            return None
        return self.to_pods(machine, reason) or (None if reason == DRIFTED else self._to_pace(machine))

    def to_node(self, machine: Machine) -> Stay | None:
        view, node = self._view, machine.node
        pool = view.pools.get(machine.pool)
        # In a file a label is enough. On a cluster, only a claim makes a node ours to delete.
        has_claim = bool(machine.claim and machine.claim.node_class) or not view.history.is_live
        if not machine.group and not (pool and pool.node_class and has_claim):
            return Stay("NotOurs", "it belongs to no NodePool or node group of Tonnage's")
        if machine.stage is not Stage.READY or node is None:
            is_going = machine.stage is Stage.LEAVING
            return Stay("Deleting", "it is being deleted") if is_going else Stay("Starting", "it is starting")
        if machine.name in view.scaling_down:
            return Stay("Deleting", "it is about to be deleted")
        if not node.ready:
            return Stay("NotReady", "it is not Ready, so what runs on it is in doubt")
        if is_protected(node.annotations) or (machine.claim and is_protected(machine.claim.annotations)):
            return Stay("Protected", f"it is marked {DO_NOT_DISRUPT}")
        if node.annotations.get(markers.SCALE_DOWN_DISABLED) == "true":
            return Stay("Protected", f"it is marked {markers.SCALE_DOWN_DISABLED}")
        if pool and pool.replicas is not None:
            return Stay("StaticPool", f"NodePool {pool.name} is static")
        residents = view.fleet.residents(view.fleet.row_of[node.name])
        if held := next((r.pod for r in residents if not r.pod.node_name and not r.pod.is_daemon), None):
            return Stay("RoomHeld", f"it holds room for {'pods to come' if held.is_stand_in else held.key}")
        return self._by_group_rules(machine) if machine.group else None

    def to_pods(self, machine: Machine, reason: str, *, budgets: bool = True) -> Stay | None:
        for pod in self._view.pods_on(machine.name):
            if pod.deleted_at is None and (stay := self._to_pod(pod, reason, budgets)):
                return stay
        return None

    @staticmethod
    def overrides_pods(machine: Machine, reason: str) -> bool:
        """With a terminationGracePeriod, no pod can keep a drifted node for longer than that."""
        return reason == DRIFTED and machine.claim is not None and machine.claim.termination_grace is not None

    def evictions_left(self, workload: Workload) -> int:
        allowed = math.ceil(self._settings.disruption.workload_evictions * self._view.replicas[workload])
        return allowed - self._evicted[workload]

    def _to_pod(self, pod: Pod, reason: str, budgets: bool) -> Stay | None:
        safe = pod.annotations.get(markers.SAFE_TO_EVICT)
        if self._now < (until := protected_until(pod)):
            self._wake(until)
            return Stay("Protected", f"pod {pod.key} is marked {DO_NOT_DISRUPT}")
        if goes_with_node(pod):
            return None
        if safe in ("false", "on-completion"):
            return Stay("Protected", f"pod {pod.key} is marked safe-to-evict={safe}")
        application = self._view.ledger.application(pod)
        if (application and application.gang) or pod.submission.gang or pod.submission.pod_group:
            return Stay("RunningGang", f"pod {pod.key} is a member of a running gang")
        if pod.owner is None and safe != "true":
            return Stay("NoController", f"pod {pod.key} has no controller to replace it")
        if budgets and (budget := self._disruptions.blocker([pod])):
            return Stay("DisruptionBudget", f"PodDisruptionBudget {budget.key} does not let pod {pod.key} go")
        if (
            budgets
            and pod.spec.affinity
            and (budget := self._disruptions.blocker(inseparable(self._view, pod)))
        ):
            why = f"pod {pod.key} must move with the pods of its affinity"
            return Stay("DisruptionBudget", f"{why}, and PodDisruptionBudget {budget.key} lets fewer go")
        if reason != DRIFTED and application and not self._full.isdisjoint(application.accounts):
            return Stay(
                "QueueFull", f"the successor of pod {pod.key} would wait for quota in {application.queue}"
            )
        return None

    def _to_timing(self, machine: Machine) -> Stay | None:
        view, policy = self._view, self._settings.groups
        least_age = self._settings.disruption.min_node_age
        if group := view.groups.get(machine.group):
            setting, quiet_for = "its unneeded time", group.options.unneeded_time
            quiet_for = policy.scale_down_unneeded_time if quiet_for is None else quiet_for
            least_age = max(least_age, policy.scale_down_delay_after_add)
        else:
            pool = view.pools[machine.pool]
            if pool.consolidate_after is None:
                return Stay("Policy", f"NodePool {pool.name} has consolidateAfter: Never")
            if pool.consolidation is Consolidation.WHEN_EMPTY:
                return Stay("Policy", f"NodePool {pool.name} consolidates only WhenEmpty")
            setting, quiet_for = "consolidateAfter", pool.consolidate_after
        assert machine.node is not None
        if machine.node.created_at is not None and self._now < (at := machine.node.created_at + least_age):
            self._wake(at)
            return Stay("TooYoung", f"it is less than {least_age / 60:g} minutes old")
        if quiet_for and self._now < (at := quiet_since(view, machine) + quiet_for):
            self._wake(at)
            return Stay("NotQuiet", f"a pod came or went within {setting}, {quiet_for:g} s")
        return None

    def _to_pace(self, machine: Machine) -> Stay | None:
        view = self._view
        if any(machine.name in each.nodes for each in view.reservations):
            return Stay("Reserved", "it is being kept for work that has waited long")
        for workload in dict.fromkeys(map(workload_of, tenants(view, machine.name))):
            if self.evictions_left(workload) <= 0:
                self._wake(
                    min((at for at, each in self._recent if each == workload), default=math.inf) + HOUR
                )
                namespace, kind, name = workload
                return Stay("EvictionCap", f"{kind} {namespace}/{name} has had its evictions for this hour")
        return None

    def _by_group_rules(self, machine: Machine) -> Stay | None:
        view, policy = self._view, self._settings.groups
        if not policy.scale_down_enabled or self._is_halted:
            return Stay("ScaleDownDisabled", "node groups are not being scaled down")
        if any(total.least for total in totals(policy)):
            return Stay("ClusterMinimum", "under a minimum for the cluster, nodes of groups are not replaced")
        found = examine(view, view.groups[machine.group], machine, self._pod_rules, policy)
        return found if isinstance(found, Stay) else None

    def _wake(self, at: float) -> None:
        self.changes_at = min(self.changes_at, at)

    @cached_property
    def _is_halted(self) -> bool:
        return bool(cluster_fault(self._view, self._settings.groups))

    @cached_property
    def _pod_rules(self) -> PodRules:
        return PodRules(self._view, self._now, self._settings.groups)

    @cached_property
    def _recent(self) -> Sequence[tuple[float, Workload]]:
        return [each for each in self._view.history.evictions if each[0] > self._now - HOUR]

    @cached_property
    def _evicted(self) -> Counter[Workload]:
        return Counter(workload for _, workload in self._recent)

    @cached_property
    def _full(self) -> set[Account]:
        """The limits that pods are waiting on. They would get the quota of a pod that is evicted."""
        ledger, tally = self._view.ledger, Tally(self._view.ledger)
        if not any(ledger.limits.values()):
            return set()
        waiting = self._view.unplaced.values()
        kinds = {(ledger.application(pod), pod.spec.requests): pod for pod in waiting}
        blocks = (tally.block(ledger.application(pod), needs_of([pod])) for pod in kinds.values())
        return {block.account for block in blocks if block}
