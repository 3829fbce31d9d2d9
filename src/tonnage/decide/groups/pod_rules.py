"""Which of a node's pods must move before it goes, and which forbid that."""

from collections import defaultdict
from functools import cached_property

from tonnage.decide.groups import markers
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.labels import is_protected
from tonnage.model.plan import Stay
from tonnage.model.pods import Pod
from tonnage.model.selectors import matches
from tonnage.state.history import workload_of
from tonnage.state.view import View

_REPLICATED = ("ReplicaSet", "ReplicationController")
_CONTROLLERS = (*_REPLICATED, "Deployment", "Job", "StatefulSet")  # A file may name the Deployment itself.


def is_mirror(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "Node"


def goes_with_node(pod: Pod) -> bool:
    return pod.is_daemon or pod.annotations.get(markers.DAEMON_POD) == "true"


def is_evicted(pod: Pod, policy: GroupPolicy, *, node_is_empty: bool) -> bool:
    """Whether the pod is asked to leave, or simply ends with its node."""
    if is_mirror(pod) or pod.deleted_at is not None:
        return False
    if not goes_with_node(pod):
        return True
    flag = (
        policy.daemonset_eviction_for_empty_nodes
        if node_is_empty
        else policy.daemonset_eviction_for_occupied_nodes
    )
    return pod.annotations.get(markers.EVICT_DAEMON, "true" if flag else "false") == "true"


class PodRules:
    def __init__(self, view: View, now: float, policy: GroupPolicy) -> None:
        self._view, self._now, self._policy = view, now, policy

    def leaving(self, node: str) -> list[Pod]:
        """The pods whose eviction would empty the node."""
        return [pod for pod in self._view.pods_on(node) if not goes_with_node(pod) and pod.deleted_at is None]

    def to_move(self, node: str) -> list[Pod]:
        """Those of them that need room elsewhere."""
        cutoff = self._policy.expendable_pods_priority_cutoff
        return [pod for pod in self.leaving(node) if pod.spec.priority >= cutoff]

    def blocker(self, node: str) -> Stay | None:
        fleet = self._view.fleet
        if twins := self._by_instance[self._view.nodes[node].provider_id.lower()] - {node}:
            return Stay("SharedInstance", f"node {min(twins)} has the same provider ID, and would go with it")
        for resident in fleet.residents(fleet.row_of[node]):
            pod = resident.pod
            if not pod.node_name and not pod.is_daemon:
                return Stay("RoomHeld", f"it holds room for {pod.key}")
            if pod.deleted_at is None and (why := self._objection(pod)):
                return Stay("BlockedByPod", f"pod {pod.key} {why}")
        return None

    def _objection(self, pod: Pod) -> str:
        """The first rule that applies decides."""
        policy, safe = self._policy, pod.annotations.get(markers.SAFE_TO_EVICT)
        if is_protected(pod.annotations):
            return "is annotated do-not-disrupt"
        if goes_with_node(pod):
            return ""
        if self._view.ledger.gang_of(pod) or pod.submission.gang or pod.submission.pod_group:
            return "is a member of a running gang"
        if pod.spec.priority < policy.expendable_pods_priority_cutoff:
            return ""
        if self._has_too_few_replicas(pod):
            return f"has fewer replicas than --min-replica-count={policy.min_replica_count}"
        if safe in ("true", "false", "on-completion"):
            return "" if safe == "true" else f"is annotated safe-to-evict={safe}"
        return self._by_flags(pod)

    def _by_flags(self, pod: Pod) -> str:
        policy = self._policy
        if pod.owner is None:
            return "has no controller to replace it"
        if policy.skip_nodes_with_custom_controller_pods and pod.owner.kind not in _CONTROLLERS:
            return f"has a {pod.owner.kind} as its controller (--skip-nodes-with-custom-controller-pods)"
        if policy.skip_nodes_with_system_pods and self._is_unbudgeted_system_pod(pod):
            return "is in kube-system and has no PodDisruptionBudget (--skip-nodes-with-system-pods)"
        spared = pod.annotations.get(markers.SAFE_VOLUMES, "").split(",")
        local = [volume for volume in pod.spec.local_volumes if volume not in spared]
        if policy.skip_nodes_with_local_storage and local:
            return f"has local storage in volume {local[0]} (--skip-nodes-with-local-storage)"
        return ""

    def _is_unbudgeted_system_pod(self, pod: Pod) -> bool:
        patience = self._policy.blocking_system_pod_disruption_timeout
        if pod.namespace != "kube-system" or (
            pod.created_at is not None and self._now >= pod.created_at + patience
        ):
            return False
        return not any(
            budget.namespace == pod.namespace
            and budget.selector is not None
            and matches(budget.selector, pod.labels)
            for budget in self._view.disruption_budgets.values()
        )

    def _has_too_few_replicas(self, pod: Pod) -> bool:
        least = self._policy.min_replica_count
        counted = least > 1 and pod.owner is not None and pod.owner.kind in _REPLICATED
        return counted and self._view.replicas[workload_of(pod)] < least

    @cached_property
    def _by_instance(self) -> defaultdict[str, set[str]]:
        """A VM that joins again under another name leaves its old node behind."""
        names = defaultdict(set)
        for node in self._view.nodes.values():
            if node.provider_id:
                names[node.provider_id.lower()].add(node.name)
        return names
