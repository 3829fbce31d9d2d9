"""The real controllers on virtual time, driven step by step."""

import asyncio
import contextlib
import functools

from msgspec import structs

from tests.random_cluster import small_market
from tonnage.decide.settings import Settings
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass
from tonnage.sim.clock import VirtualLoop
from tonnage.sim.simulation import SIMULATED, Scenario, Simulation


def virtual(test):
    """Runs an async test on virtual time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


class World(Simulation):
    def __init__(self, *objects, market=None, start=0, ready_after=0, **config):
        flat = [obj for entry in objects for obj in (entry if isinstance(entry, list) else [entry])]
        settings = Settings(scheduler_names=frozenset({"tonnage"}))
        config = structs.replace(SIMULATED, **{"settings": settings, "rounds_every": 120, **config})
        super().__init__(
            Scenario(
                objects=[NodeClass(name="default"), *flat],
                market=market or small_market(),
                config=config,
                start=start,
                ready_after=ready_after,
            )
        )
        self._task = None

    async def __aenter__(self):
        self.start()
        return self

    async def __aexit__(self, *failure):
        await self.stop()

    def start(self):
        self.controller = self.new_controller()
        self._task = asyncio.create_task(self.controller.run())

    async def stop(self):
        self._task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    def pod(self, name):
        return self.cluster.all(Pod)[f"default/{name}"]

    @property
    def claims(self):
        return list(self.cluster.all(NodeClaim).values())

    @property
    def nodes(self):
        return list(self.cluster.all(Node).values())

    def change(self, obj, **fields):
        self.cluster.put(structs.replace(self.cluster.all(type(obj))[obj.key], **fields))

    def reasons(self):
        return [reason for _, reason, _ in self.cluster.announced]

    def intercept(self, port, method, stand_in):
        """`stand_in` gets the real method, then the call's arguments."""
        setattr(port, method, functools.partial(stand_in, getattr(port, method)))

    def alter_joining_nodes(self, alter):
        """Nodes join as `alter` makes them."""
        put = self.cluster.put
        self.cluster.put = lambda obj: put(alter(obj) if isinstance(obj, Node) and not obj.uid else obj)
