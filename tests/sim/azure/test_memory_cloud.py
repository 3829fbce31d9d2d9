"""The in-memory port on the same model."""

import asyncio
from unittest.mock import Mock

import pytest

from tonnage.model import labels as keys
from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.market import InstanceType, Market, Offering
from tonnage.model.nodes import NodeClaim
from tonnage.ports.errors import NoCapacityError
from tonnage.sim.cloud import MemoryCloud


def test_a_stock_out_takes_the_offering_off_the_market_for_an_hour():
    offerings = tuple(
        Offering(zone=z, capacity_type=keys.ON_DEMAND, usd_per_hour=1, labels=EMPTY) for z in "ab"
    )
    size = InstanceType(
        name="s",
        quota_family="f",
        vcpus=2,
        labels=EMPTY,
        capacity=EMPTY,
        allocatable=EMPTY,
        offerings=offerings,
    )
    claim = NodeClaim(name="c", node_class="k", labels=FrozenMap({keys.INSTANCE_TYPE: "s", keys.ZONE: "a"}))

    async def main():
        now, changed = [0], asyncio.Event()
        market = Market(instance_types=FrozenMap({"k": (size,)}))
        cloud = MemoryCloud(market, Mock(all=lambda kind: {}), Mock(), 60, lambda: now[0])

        async def available():
            return [each.available for each in (await cloud.market([])).instance_types["k"][0].offerings]

        cloud.azure.stock_out("s", zone="a")
        async with asyncio.TaskGroup() as owner:
            watch = owner.create_task(cloud.watch(changed.set))
            with pytest.raises(NoCapacityError, match="ZonalAllocationFailed"):
                await cloud.launch(claim, None)
            await changed.wait()
            watch.cancel()
        assert (await available(), cloud.vms) == ([False, True], {})
        now[0] = 3600
        assert await available() == [True, True]

    asyncio.run(main())
