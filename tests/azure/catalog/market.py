"""A live market on virtual time, over listings that a test can change or break."""

import asyncio
import functools
from collections import Counter

from tests.azure.environment import settings
from tonnage.azure.catalog.live_market import LiveMarket
from tonnage.azure.catalog.prices import Prices
from tonnage.azure.catalog.refusals import refusal_in
from tonnage.azure.catalog.sizes import Size
from tonnage.azure.client.wire import Fault
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import Quota
from tonnage.model.pools import NodeClass
from tonnage.ports.errors import PortError
from tonnage.sim.clock import VirtualLoop

MINUTE, HOUR = 60, 3600
DEFAULT = NodeClass(name="default")


def size(letter="D", vcpus=4, **fields):
    usual = {"quota_family": f"standard{letter}Sv5Family", "usd_per_hour": 999, "spot_usd_per_hour": 999}
    return Size(name=f"Standard_{letter}{vcpus}s_v5", vcpus=vcpus, memory_mib=vcpus * 4096, **usual | fields)


def priced(usd, spot=0.04):
    return Prices(FrozenMap({"standard_d4s_v5": usd}), FrozenMap({"standard_d4s_v5": spot} if spot else {}))


def cores(used, limit=100):
    return FrozenMap({"cores": Quota("cores", used, limit)})


class Listings:
    def __init__(self):
        sizes = (size("D", 2), size("D", 4), size("D", 8), size("E", 4))
        self.values = {"sizes": sizes, "prices": priced(0.2), "quotas": cores(0)}
        self.broken, self.reads, self.seconds = set(), Counter(), 0
        for name in self.values:
            setattr(self, name, functools.partial(self._read, name))

    async def _read(self, name):
        self.reads[name] += 1
        value = self.values[name]
        if self.seconds:
            await asyncio.sleep(self.seconds)
        if name in self.broken:
            raise PortError(f"no {name}")
        return value


class Shelf:
    def __init__(self, **variables):
        self.listings = Listings()
        self.now = asyncio.get_running_loop().time
        self.live = LiveMarket(self.listings, settings(**variables), lambda size, variant: True, self.now)

    async def types(self, node_class=DEFAULT):
        return (await self.live.market([node_class])).instance_types[node_class.name]

    async def change(self, name, value):
        self.listings.values[name] = value
        await getattr(self.live, name).refresh()

    async def refuse(self, code, message="", *, zone="eastus-1", kind="on-demand"):
        await self.types()
        refusal = refusal_in(Fault(code=code, message=message))
        await self.live.learn(refusal, size(), zone, kind)
        return refusal

    async def blocked(self):
        return {
            (each.name.split("_")[1], offering.zone[-1], offering.capacity_type)
            for each in await self.types()
            for offering in each.offerings
            if not offering.available
        }


def on_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run
