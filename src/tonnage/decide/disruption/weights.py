"""Keeps pods that move to save money out of pools that are lighter than their own."""

from tonnage.decide.offerings.nodegroups.sources import group_pools
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.labels import NODE_POOL
from tonnage.model.plan import Launch
from tonnage.model.selectors import NODE_NAME, NodeSelector, Operator, Requirement
from tonnage.state.machines import Machine
from tonnage.state.view import View


class Weights:
    """The weights of pools and groups, as buying ranks them. A node of neither takes any pod."""

    def __init__(self, view: View, policy: GroupPolicy) -> None:
        self._view = view
        self._pools = {name: pool.weight for name, pool in view.pools.items()}
        self._groups = {group.name: group.weight for group in group_pools(view, policy)}
        self._reach: dict[int, tuple[NodeSelector, ...]] = {}

    def reach(self, machine: Machine) -> tuple[NodeSelector, ...]:
        """What confines its pods. No label tells a group's new nodes apart, so `allows` judges those."""
        if (weight := self._of(machine.pool, machine.group)) not in self._reach:
            pools = sorted(name for name, each in self._pools.items() if each < weight)
            groups = {name for name, each in self._groups.items() if each < weight}
            nodes = (
                sorted(each.name for each in self._view.machines() if each.group in groups) if groups else []
            )
            barred = {NODE_POOL: pools, NODE_NAME: nodes}
            self._reach[weight] = tuple(
                ((Requirement(key, Operator.NOT_IN, tuple(names)),),)
                for key, names in barred.items()
                if names
            )
        return self._reach[weight]

    def allows(self, machine: Machine, launch: Launch) -> bool:
        return self._of(launch.pool, launch.claim.group) >= self._of(machine.pool, machine.group)

    def _of(self, pool: str, group: str) -> int:
        return self._groups.get(group, 0) if group else self._pools.get(pool, 0)
