"""An observer on virtual time, beside an incumbent: the real controller, or else the test itself."""

import asyncio
import contextlib
from types import SimpleNamespace

from msgspec import structs

from tests.control.harness import World
from tests.decide.running import bought
from tests.random_cluster import Size, small_market
from tonnage.control.runtime.config import Config
from tonnage.control.runtime.hub import Hub
from tonnage.control.shadow.observer import Observer
from tonnage.decide.settings import Settings
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Phase, Pod

# First fit takes the one size that holds all, though two small nodes cost less.
SIZES = Size("D2", 2, 0.1), Size("D4", 4, 0.2), Size("D8", 8, 0.6)
SETTLED = 200


class Onlooker:
    """A cluster with no way of writing."""

    def __init__(self, cluster):
        self.watch, self.current = cluster.watch, True

    def announce(self, *event, **kind):
        """A shadow run records no Events."""


class Bench(World):
    def __init__(self, *objects, incumbent=None, buys=True, settings=None, **timings):
        """`incumbent` has the settings of a controller to run beside the observer."""
        config = {"settings": Settings(**incumbent), "batch_idle": 0.1} if incumbent else {}
        super().__init__(*objects, market=small_market(*SIZES), **config)
        self._has_incumbent, self.onlooker = bool(incumbent), Onlooker(self.cluster)
        self.hub = Hub(self.onlooker, Config(settings=settings or Settings(), **timings), self.now)
        self.seller = SimpleNamespace(market=self.cloud.market, inspect=self.cloud.inspect, watch=_idle)
        reads = ("refresh_every", "groups", "group", "market")
        groups = self.groups and SimpleNamespace(**{name: getattr(self.groups, name) for name in reads})
        self.observer = Observer(self.hub, self.seller if buys and not groups else None, groups)

    async def __aenter__(self):
        self._watching = asyncio.create_task(self.observer.run())
        if self._has_incumbent:
            self.start()
        await asyncio.sleep(1)
        return self

    async def __aexit__(self, *failure):
        if self._has_incumbent:
            await self.stop()
        self._watching.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._watching

    async def after(self, seconds=SETTLED):
        await asyncio.sleep(seconds)
        return self.observer.summary()

    def add(self, *pods):
        for pod in pods:
            self.cluster.put(pod)

    def claim(self, name, size):
        labels = bought(name, size).labels
        self.cluster.put(
            NodeClaim(name=f"{name}-claim", labels=labels, node_class="default", provider_id=name)
        )

    def join(self, name, size, *pods):
        self.cluster.put(structs.replace(bought(name, size), provider_id=name, created_at=self.now()))
        if claim := self.cluster.all(NodeClaim).get(f"{name}-claim"):
            self.change(claim, initialized_at=self.now())
        self.bind(name, *pods)

    def bind(self, node, *pods):
        for name in pods:
            self.change(self.pod(name), node_name=node, phase=Phase.RUNNING)

    def delete(self, *pods):
        for name in pods:
            self.cluster.remove(Pod, f"default/{name}")

    def remove(self, node):
        self.cluster.remove(Node, node)


async def _idle(changed):
    pass


def figures(nodes):
    return nodes.nodes, round(nodes.usd_per_hour, 6)
