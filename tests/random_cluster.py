"""Small invented markets, and seeded random clusters whose constraints bite but seldom block."""

from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from tests.build import amounts, daemon_set, need, pod, pool, spread, term
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import (
    ARCH,
    CAPACITY_TYPE,
    DISK_ZONE,
    HOSTNAME,
    INSTANCE_TYPE,
    NODE_POOL,
    ON_DEMAND,
    OS,
    PLACEMENT_SCOPE,
    SKU_FAMILY,
    SPOT,
    ZONAL,
    ZONE,
)
from tonnage.model.market import REGIONAL_QUOTA, SPOT_QUOTA, InstanceType, Market, Offering, Quota
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Exclusive, NodePreference, Phase
from tonnage.model.pools import NodeClass, NodeOverlay
from tonnage.model.resources import GIB, NVIDIA_GPU
from tonnage.model.taints import Effect, Taint, Toleration
from tonnage.model.volumes import (
    AZURE_DISK,
    NO_PROVISIONER,
    READ_WRITE_ONCE,
    READ_WRITE_ONCE_POD,
    Attachment,
    CsiNode,
    StorageClass,
    Volume,
    VolumeClaim,
)
from tonnage.sim.checkers.matching import unmet
from tonnage.sim.checkers.rules import breaches
from tonnage.sim.checkers.supply import Supply, fixed_labels
from tonnage.sim.checkers.world import World

ALL = frozenset(
    {
        *(
            "selectors",
            "taints",
            "gpus",
            "ports",
            "affinity",
            "anti_affinity",
            "spread",
            "volumes",
            "daemons",
        ),
        *("preferences", "priorities", "weights", "limits", "quota", "min_values", "spot", "overlays"),
        *("custom_labels", "in_flight", "gates"),
    }
)
SKU_CPU = "karpenter.azure.com/sku-cpu"
TEAM, DONGLE = "example.com/team", "example.com/dongle"
DEDICATED = Taint("dedicated", Effect.NO_SCHEDULE, "batch")


class Size(NamedTuple):
    """The first letter of its name is its family."""

    name: str
    cores: int
    usd_per_hour: float
    gib_per_core: int = 4
    gpus: int = 0
    arch: str = "amd64"
    disks: int | None = None  # None: two a core.
    spot_usd_per_hour: float | None = None
    zones: tuple[int, ...] | None = None  # None: all of the market's.


class Case(NamedTuple):
    objects: list
    market: Market


def small_market(*sizes, zones=3, quotas=None):
    """`sizes` are `Size`s. `quotas` gives the free cores by name: "cores", "lowprioritycores", "dfamily"."""
    sizes = sizes or (Size("D2", 2, 0.1), Size("D4", 4, 0.2), Size("D8", 8, 0.4))
    types = tuple(_instance_type(size, size.zones or range(1, zones + 1)) for size in sizes)
    return Market(
        instance_types=FrozenMap({"default": types}),
        cloud_keys=frozenset({*types[0].labels, *types[0].offerings[0].labels}),
        quotas=FrozenMap({name.lower(): Quota(name, 0, free) for name, free in (quotas or {}).items()}),
    )


def _instance_type(size, zones):
    family, gib, more = size.name[0], size.cores * size.gib_per_core, {"pods": 110, NVIDIA_GPU: size.gpus}
    labels = {INSTANCE_TYPE: size.name, ARCH: size.arch, OS: "linux", SKU_FAMILY: family}
    return InstanceType(
        name=size.name,
        quota_family=f"{family}Family",
        vcpus=size.cores,
        labels=FrozenMap({**labels, SKU_CPU: str(size.cores)}),
        capacity=amounts(size.cores, gib, more),
        allocatable=amounts(size.cores - 0.1, gib, more),
        attach_limits=FrozenMap({AZURE_DISK: 2 * size.cores if size.disks is None else size.disks}),
        offerings=tuple(
            _offering(f"eastus-{zone}", capacity_type, price)
            for capacity_type, price in ((ON_DEMAND, size.usd_per_hour), (SPOT, size.spot_usd_per_hour))
            if price is not None
            for zone in zones
        ),
    )


def _offering(zone, capacity_type, price):
    labels = FrozenMap({ZONE: zone, DISK_ZONE: zone, CAPACITY_TYPE: capacity_type, PLACEMENT_SCOPE: ZONAL})
    return Offering(zone=zone, capacity_type=capacity_type, usd_per_hour=price, labels=labels)


def random_case(seed, *, pods, nodes, features=ALL):
    """`pods` pending pods, and `nodes` machines that exist or are in flight, with some pods running."""
    if unknown := set(features) - ALL:
        raise ValueError(f"unknown features: {sorted(unknown)}")
    return _Generator(Random(seed), features, scale=max(pods, 4)).case(pods, nodes)


class _Generator:
    def __init__(self, rng, features, scale):
        self.rng, self.features, self.scale = rng, features, scale
        self.zones = [f"eastus-{zone}" for zone in range(1, rng.choice((2, 3, 3)) + 1)]
        self.objects = [NodeClass(name="default")]
        self.has_gpus, self.has_dongles = self.on("gpus", 0.5), self.on("overlays", 0.4)
        self.teams = self.on("custom_labels", 0.5)

    def on(self, feature, chance):
        return feature in self.features and self.rng.random() < chance

    def case(self, pods, nodes):
        market = self.market()
        pools = [self.pool(index) for index in range(self.rng.choice((1, 1, 2, 3)))]
        self.objects += [*pools, *self.overlays(), *self.daemon_sets(), *self.storage_classes()]
        names = [f"app{index}" for index in range(self.rng.randint(1, min(12, 2 + self.scale // 4)))]
        apps = [self.app(name, names) for name in names]
        supply = Supply(World(self.objects), market)
        for index in range(nodes):
            self.machine(f"node-{index}", self.rng.choice(pools), supply)
        self.run_pods(apps)
        for index in range(pods):
            app = apps[index] if index < len(apps) else self.rng.choice(apps)
            if self.on("gates", 0.04):
                app = replace(app, spec=replace(app.spec, gates=("example.com/hold",)))
            self.objects.append(
                replace(app, name=f"{app.name}-{index}", volume_claims=self.claims(app, index))
            )
        return Case(self.objects, market)

    def market(self):
        rng = self.rng
        shapes = [("D", 2), ("D", 4), ("D", 8)]  # Always there, so that most pods fit something.
        extras = [("D", 16), ("E", 2), ("E", 4), ("E", 8), ("F", 4), ("F", 8), ("P", 4)]
        shapes += rng.sample(extras, rng.randint(0, 2 if self.has_gpus else 3))
        shapes += [("N", 8)] if self.has_gpus else []
        sizes = []
        for family, cores in shapes:
            per_core = {"E": 0.065, "F": 0.042, "P": 0.04, "N": 0.2}.get(family, 0.05)
            price = round(cores * per_core * rng.uniform(0.75, 1.3), 3)
            lacks_a_zone = family not in "DN" and rng.random() < 0.3
            sizes.append(
                Size(
                    f"{family}{cores}",
                    cores,
                    price,
                    gib_per_core={"E": 8, "F": 2}.get(family, 4),
                    gpus=2 if family == "N" else 0,
                    arch="arm64" if family == "P" else "amd64",
                    disks=cores // 2,
                    spot_usd_per_hour=round(price * rng.uniform(0.2, 0.7), 3)
                    if self.on("spot", 0.6)
                    else None,
                    zones=tuple(range(2, len(self.zones) + 1)) if lacks_a_zone else None,
                )
            )
        names = (REGIONAL_QUOTA, SPOT_QUOTA, "DFamily")
        quotas = {name: self.cores_allowed() for name in names if self.on("quota", 0.25)}
        return small_market(*sizes, zones=len(self.zones), quotas=quotas)

    def cores_allowed(self):
        return self.rng.randint(3 * self.scale // 2, 4 * self.scale)

    def pool(self, index):
        rng, requirements, fields = self.rng, [], {}
        if index and self.on("selectors", 0.6):
            narrow = [
                need(SKU_FAMILY, "In", "D", "E"),
                need(SKU_CPU, "Lt", 8),
                need(ZONE, "NotIn", "eastus-1"),
            ]
            requirements.append(rng.choice(narrow))
        if self.on("spot", 0.6):
            allowed = rng.choice([(ON_DEMAND,), (ON_DEMAND, SPOT), (SPOT,) if index else (ON_DEMAND, SPOT)])
            requirements.append(need(CAPACITY_TYPE, "In", *allowed))
        if self.teams and (index == 0 or rng.random() < 0.3):
            requirements.append(rng.choice([need(TEAM, "In", "a", "b"), need(TEAM, "Exists")]))
        elif self.teams:
            fields["labels"] = {TEAM: rng.choice("ab")}
        if index and self.on("taints", 0.5):
            fields["taints"] = [DEDICATED]
        if self.on("taints", 0.2):
            fields["startup_taints"] = [Taint("example.com/starting", Effect.NO_SCHEDULE)]
        if self.on("weights", 0.5):
            fields["weight"] = rng.choice((10, 50))
        if self.on("limits", 0.35):
            by_count = {"nodes": rng.randint(2, self.scale)}
            fields["limits"] = rng.choice([by_count, {"cpu": 1000 * self.cores_allowed()}])
        if self.on("min_values", 0.3):
            requirements.append(need(INSTANCE_TYPE, "Exists"))
            fields["min_values"] = {INSTANCE_TYPE: 2}
        return pool(f"pool{index}" if index else "default", *requirements, **fields)

    def overlays(self):
        if self.on("overlays", 0.5):
            price = self.rng.choice(
                [{"add_percent": -40}, {"add_usd_per_hour": 0.05}, {"usd_per_hour": 0.11}]
            )
            target = self.rng.choice([need(INSTANCE_TYPE, "In", "D4"), need(ZONE, "In", "eastus-2")])
            yield NodeOverlay(name="price", requirements=(target,), weight=1, **price)
        if self.has_dongles:
            target = need(INSTANCE_TYPE, "In", "D4", "D8")
            yield NodeOverlay(name="dongles", requirements=(target,), capacity=FrozenMap({DONGLE: 2}))

    def daemon_sets(self):
        if self.on("daemons", 0.7):
            ports = [Exclusive("port 9100/TCP")] if self.on("ports", 0.5) else []
            yield daemon_set("logs", 0.2, 0.25, tolerations=[Toleration()], exclusives=ports)
        if self.on("daemons", 0.4):
            where = self.rng.choice(
                [need(SKU_CPU, "Gt", 4), need(ZONE, "In", "eastus-1"), need(OS, "Exists")]
            )
            ports = [Exclusive("port 80/TCP")] if where.key != OS and self.on("ports", 0.5) else []
            yield daemon_set("agent", 0.5, 0.5, node_affinity=[(where,)], exclusives=ports)

    def storage_classes(self):
        if "volumes" in self.features:
            disk = StorageClass(name="disk", provisioner=AZURE_DISK, waits_for_consumer=True)
            yield disk
            yield replace(disk, name="near", allowed_topologies=((need(DISK_ZONE, "In", *self.zones[1:]),),))
            yield replace(disk, name="static", provisioner=NO_PROVISIONER)

    def app(self, name, names):
        """The model of an app's replicas. Its `claims` name the kind of volume that each replica gets."""
        rng, more = self.rng, {}
        if self.has_gpus and rng.random() < 0.3:
            more[NVIDIA_GPU] = 1
        elif self.has_dongles and rng.random() < 0.3:
            more[DONGLE] = 1
        fields = {**self.node_rules(), **self.pod_rules(name, names), **self.preferences(name, names)}
        if self.on("ports", 0.2):
            fields["exclusives"] = [Exclusive("port 80/TCP")]
        if self.on("priorities", 0.5):
            fields["priority"] = rng.choice((-10, 100, 1000))
        is_pinned = ZONE in fields["node_selector"] or "node_affinity" in fields
        if self.on("volumes", 0.05 if is_pinned else 0.35):
            fields["volume_claims"] = [rng.choice(2 * ["bound", "disk", "near", "static"] + ["solo"])]
        cpu, gib = rng.choice((0.25, 0.5, 0.9, 1, 1.5, 1.9, 2.5, 3.5)), rng.choice((0, 0.5, 1, 2, 4, 7, 12))
        return pod(name, cpu, gib, more=more, labels={"app": name}, **fields)

    def node_rules(self):
        rng, fields, selector = self.rng, {}, {}
        if self.on("selectors", 0.25):
            selector.update(
                rng.choice([{ZONE: rng.choice(self.zones)}, {ARCH: "amd64"}, {NODE_POOL: "default"}])
            )
        elif self.on("selectors", 0.25):
            terms = [
                (need(ZONE, "NotIn", rng.choice(self.zones)),),
                (need(SKU_CPU, "Gt", 2), need(SKU_FAMILY, "In", "D", "N")),
                (need(ZONE, "In", rng.choice(self.zones)), need(ARCH, "In", "amd64")),
            ]
            fields["node_affinity"] = rng.sample(terms, rng.choice((1, 1, 2)))
        if self.on("spot", 0.2):
            selector[CAPACITY_TYPE] = ON_DEMAND
        if self.teams and rng.random() < 0.6:
            selector[TEAM] = rng.choice("ab")
        if self.on("taints", 0.5):
            fields["tolerations"] = [Toleration(DEDICATED.key, rng.choice((None, DEDICATED.value)))]
        return {**fields, "node_selector": selector}

    def pod_rules(self, name, names):
        rng, fields, needed = self.rng, {}, None
        if self.on("affinity", 0.2):
            needed = rng.choice(names[: names.index(name) + 1])  # Never a cycle, which could not start.
            fields["affinity"] = [term(needed, rng.choice((HOSTNAME, ZONE, ZONE)))]
        if self.on("anti_affinity", 0.3):
            # An app that both needs and avoids the same pods could never run.
            others = [other for other in names if other != needed] or ["absent"]
            avoided = name if name != needed and rng.random() < 0.6 else rng.choice(others)
            fields["anti_affinity"] = [term(avoided, ZONE if rng.random() < 0.15 else HOSTNAME)]
        if self.on("spread", 0.35):
            fields["spread"] = [
                spread(
                    name,
                    key,
                    rng.choice((1, 1, 2)),
                    min_domains=rng.choice((1, 1, 1, 1, 2, 3)),
                    honor_node_affinity=rng.random() < 0.9,
                    honor_taints=rng.random() < 0.2,
                )
                for key in rng.choice([(ZONE,), (ZONE,), (HOSTNAME,), (ZONE, HOSTNAME)])
            ]
        return fields

    def preferences(self, name, names):
        if not self.on("preferences", 0.4):
            return {}
        rng = self.rng
        where = rng.choice([need(ZONE, "In", rng.choice(self.zones)), need(SKU_FAMILY, "In", "E")])
        return rng.choice(
            [
                {"preferred_nodes": [NodePreference((where,), 50)]},
                {"preferred_affinity": [term(rng.choice(names), ZONE, 50)]},
                {"preferred_anti_affinity": [term(name, HOSTNAME, 50)]},
                {"preferred_spread": [spread(name)]},
            ]
        )

    def claims(self, app, index):
        if not app.volume_claims:
            return ()
        kind = app.volume_claims[0]
        # All replicas of a "solo" app compete for one ReadWriteOncePod claim.
        name = f"{app.name}-data" if kind == "solo" else f"{app.name}-{index}-data"
        if any(isinstance(obj, VolumeClaim) and obj.name == name for obj in self.objects):
            return (name,)
        modes = (READ_WRITE_ONCE_POD if kind == "solo" else READ_WRITE_ONCE,)
        shape = {"size_bytes": GIB, "access_modes": modes}
        claim = VolumeClaim(namespace="default", name=name, storage_class=kind, **shape)
        in_a_zone = (((need(DISK_ZONE, "In", self.rng.choice(self.zones)),),),)
        volume = Volume(name=f"pv-{name}", storage_class=kind, reachable_from=in_a_zone, **shape)
        if kind in ("bound", "solo"):
            disk = Attachment(AZURE_DISK, volume.name)
            volume = replace(volume, storage_class="disk", attachment=disk, claim=claim.key, available=False)
            claim = replace(claim, storage_class="disk", volume=volume.name, bound=True)
        self.objects += [claim] if kind in ("disk", "near") else [claim, volume]
        return (name,)

    def machine(self, name, owner, supply):
        """A node of a pool, with or without its claim, a claim in flight, or a node that nobody manages."""
        rng = self.rng
        size = rng.choice(list(supply.sizes(owner).values()))
        labels = fixed_labels(owner, size, rng.choice(size.offerings))
        if any(requirement.key == TEAM for requirement in owner.requirements):
            labels[TEAM] = rng.choice("ab")
        managed = not unmet(labels, owner.requirements)
        if not managed:
            del labels[NODE_POOL]
        shared = {
            "name": name,
            "taints": owner.taints,
            "capacity": size.capacity,
            "allocatable": size.allocatable,
            "provider_id": f"azure:///{name}",
            "created_at": 0,
        }
        node = Node(labels=FrozenMap({**labels, HOSTNAME: name}), **shared)
        claim = NodeClaim(
            labels=FrozenMap(labels),
            node_class="default",
            startup_taints=owner.startup_taints,
            expire_after=owner.expire_after,
            attach_limits=size.attach_limits,
            launched_at=0,
            **shared,
        )
        registered = replace(claim, node_name=name, registered_at=0)
        if managed and self.on("in_flight", 0.35):
            starting = replace(node, ready=False, taints=owner.taints + owner.startup_taints)
            self.objects += rng.choice([[claim], [registered, starting]])
            return
        self.objects += [replace(node, cordoned=self.on("taints", 0.1)), CsiNode(name, size.attach_limits)]
        if managed and rng.random() < 0.7:
            self.objects.append(replace(registered, initialized_at=0))

    def run_pods(self, apps):
        world = World(self.objects)
        for node in [node for node in world.nodes.values() if node.ready]:
            running = world.join(node)
            for index in range(self.rng.randint(0, 3)):
                app = self.rng.choice(apps)
                replica = replace(app, name=f"{app.name}-{node.name}-{index}", volume_claims=())
                if not breaches(world, replica, node):
                    running.append(replace(replica, node_name=node.name))
                    world.put(running[-1])
            self.objects += [replace(each, phase=Phase.RUNNING, ready=True) for each in running]
