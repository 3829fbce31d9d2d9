"""Node groups for tests: on their own, in a plan, and under the real controllers."""

import asyncio

import yaml
from msgspec import structs

from tests import build
from tests.control.harness import World
from tests.random_cluster import Size, small_market
from tonnage.decide.capacity.group_claims import adopt_groups
from tonnage.decide.disruption import planner
from tonnage.decide.disruption.unneeded import unneeded
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.groups import GroupInstance, NodeGroup
from tonnage.model.labels import HOSTNAME, ZONE, ZONE_KEYS
from tonnage.model.market import Market
from tonnage.model.nodes import Node
from tonnage.model.pods import Owner, Phase, Pod
from tonnage.sim.checkers import check_plan
from tonnage.state.view import View

NOW = 100_000.0
K = "cluster-autoscaler.kubernetes.io/"
REPLICA_SET = Owner("ReplicaSet", "web")


def group(name, cores=4, usd=None, *, zones=(1,), gpus=0, labels=None, **fields):
    size = Size(f"G{cores}{name}" if usd else f"G{cores}", cores, usd or cores * 0.05, gpus=gpus, zones=zones)
    (template,) = small_market(size).instance_types["default"]
    offerings = tuple(
        structs.replace(each, labels=FrozenMap({k: v for k, v in each.labels.items() if k in ZONE_KEYS}))
        for each in template.offerings
    )
    labels = FrozenMap({**template.labels, **(labels or {})})
    template = structs.replace(template, offerings=offerings, labels=labels)
    return NodeGroup(
        name=name, **{"min_size": 0, "max_size": 10, "target": 0, "template": template, **fields}
    )


def running(empty, count, **fields):
    """The group with that many instances, then their nodes, which are named like a0."""
    template, nodes = empty.template, []
    for number in range(count):
        name, offering = f"{empty.name}{number}", template.offerings[number % len(template.offerings)]
        own = {
            "labels": FrozenMap({**template.labels, **offering.labels, HOSTNAME: name}),
            "taints": empty.taints,
            "capacity": template.capacity,
            "allocatable": template.allocatable,
            "created_at": 0,
        }
        provider_id = f"azure:///sets/{empty.name}/virtualMachines/{number}"
        nodes.append(Node(name=name, provider_id=provider_id, **own | build.frozen(fields)))
    instances = tuple(GroupInstance(provider_id=n.provider_id, zone=n.labels[ZONE]) for n in nodes)
    return [structs.replace(empty, target=count, instances=instances), *nodes]


def on(node, name, cpu=1, **fields):
    usual = {"owner": REPLICA_SET, "phase": Phase.RUNNING, "ready": True, "created_at": 0}
    return build.pod(name, cpu, node_name=node, **usual | fields)


def flat(objects):
    return [obj for entry in objects for obj in (entry if isinstance(entry, list) else [entry])]


def adopted(*objects, **policy):
    view = View(flat(objects))
    adopt_groups(view, NOW, GroupPolicy(**policy))
    return view


def planned(*objects, market=None, checked=True, **policy):
    """The checkers know nothing of what nodes teach a template, so such cases are not `checked`."""
    market, settings = market or small_market(), Settings(price_bounds=True, groups=GroupPolicy(**policy))
    view = adopted(*objects, **policy)
    given = view, market, NOW, settings
    result = preview(*given)
    faults = check_plan(flat(objects), market, result, now=NOW) if checked else []
    assert not faults, faults
    return result


def surveyed(view, **policy):
    """What the method for unneeded nodes makes of the view."""
    return planner.plan(view, Market(), NOW, Settings(groups=GroupPolicy(**policy)), methods=[unneeded])


def bought(result):
    return sorted(launch.claim.group or f"pool {launch.pool}" for launch in result.launches)


class GroupWorld(World):
    def __init__(self, *objects, market=None, **policy):
        settings = Settings(scheduler_names=frozenset({"tonnage"}), groups=GroupPolicy(**policy))
        super().__init__(*objects, market=market, settings=settings)
        self.azure = self.groups.azure
        self.grows = []
        self.intercept(self.groups, "grow", self._note_grow)

    async def _note_grow(self, grow, group, target):
        await grow(group, target)
        self.grows.append((group.name, target))

    def add(self, *pods):
        for pod in flat(pods):
            self.cluster.put(structs.replace(pod, created_at=self.now()))

    def finish(self, prefix=""):
        for pod in self.pods(prefix):
            self.cluster.remove(Pod, pod.key)

    def pods(self, prefix=""):
        return [pod for pod in self.cluster.all(Pod).values() if pod.name.startswith(prefix)]

    def pending(self):
        return sorted(pod.name for pod in self.pods() if pod.pending)

    def sizes(self):
        return {each.name: each.capacity for each in self.azure.groups.values()}

    def node(self, name):
        return self.cluster.all(Node)[name]

    def wait_of(self, name):
        return self.controller.provisioner.waits[f"default/{name}"]

    def status(self, name):
        return next(
            each for each in yaml.safe_load(self.cluster.status)["nodeGroups"] if each["name"] == name
        )

    def metric(self, name, **labels):
        return self.controller.groups.metrics.registry.get_sample_value(name, labels)

    async def restart(self, after=0):
        await self.stop()
        await asyncio.sleep(after)
        self.start()
