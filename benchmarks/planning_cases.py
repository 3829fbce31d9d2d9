"""Seeded clusters for the planning benchmark. The workload is invented."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.packing import AGENT
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.objects import Object
from tonnage.model.pods import AffinityTerm, Pod, PodQuery, PodSpec, Spread
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.selectors import Operator, Requirement, equal_to

NODE_CLASS = NodeClass(name="default")
_POOL = NodePool(
    name="default", requirements=(Requirement(keys.CAPACITY_TYPE, Operator.IN, (keys.SPOT, keys.ON_DEMAND)),)
)
# Replicas, and how many apps in 1,000 have that many. Most apps are small; half the pods are in large ones.
_APP_SIZES = {1: 450, 2: 180, 3: 150, 5: 90, 10: 70, 20: 40, 50: 16, 200: 4}
_MILLICORES, _MIB_PER_MILLICORE = (100, 250, 500, 1000, 2000, 4000), (1, 4, 8)


class Case(NamedTuple):
    pods: int
    distinct: bool  # Each app has requests of its own. Otherwise it has one of 18.
    topology: bool  # Apps spread over zones, keep their replicas off one host, or do both.

    def objects(self, seed: int) -> list[Object]:
        return [NODE_CLASS, _POOL, AGENT, *self._pods(random.Random(seed))]

    def _pods(self, rng: random.Random) -> Iterator[Pod]:
        specs: dict[PodSpec, PodSpec] = {}  # As from a decoder, equal specs are one object.
        for app, replicas in enumerate(_app_sizes(self.pods, rng)):
            namespace, labels = f"team-{app % 50}", FrozenMap({"app": f"app-{app}"})
            own, ruled = PodQuery(equal_to(labels), (namespace,)), self.topology and replicas > 1
            spec = PodSpec(
                requests=self._requests(rng),
                spread=(Spread(own, keys.ZONE, 1),) if ruled and app % 3 != 0 else (),
                anti_affinity=(AffinityTerm(own, keys.HOSTNAME),) if ruled and app % 3 != 1 else (),
            )
            spec = specs.setdefault(spec, spec)
            for replica in range(replicas):
                yield Pod(namespace=namespace, name=f"app-{app}-{replica}", labels=labels, spec=spec)

    def _requests(self, rng: random.Random) -> FrozenMap[int]:
        if self.distinct:
            millicores, ratio = round(100 * 40 ** rng.random()), 8 ** rng.random()
        else:
            millicores, ratio = rng.choice(_MILLICORES), rng.choice(_MIB_PER_MILLICORE)
        return FrozenMap({CPU: millicores, MEMORY: round(millicores * ratio) * MIB})


def _app_sizes(pods: int, rng: random.Random) -> Iterator[int]:
    while pods:
        replicas = min(rng.choices(list(_APP_SIZES), list(_APP_SIZES.values()))[0], pods)
        pods -= replicas
        yield replicas
