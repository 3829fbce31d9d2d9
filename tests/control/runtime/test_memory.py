"""What a restart must not forget."""

import random
import zlib
from asyncio import sleep

import pytest
from msgspec import msgpack, structs

from tests.build import pod, pods, pool
from tests.control.disruption.test_forced import ONE_SIZE, STILL, UP, WEB, names, restart, settings
from tests.control.disruption.test_move_mishaps import until
from tests.control.harness import World, virtual
from tests.nodegroups import GroupWorld, group, on, running
from tonnage.kube.yunikorn.maps import ConfigData, read_maps
from tonnage.model.disruption import Caps
from tonnage.model.frozen import FrozenMap
from tonnage.model.taints import NOT_READY
from tonnage.ports.errors import PortError
from tonnage.state import record
from tonnage.state.avoidance import Avoid, Backoff
from tonnage.state.history import Sample
from tonnage.state.view import View

HOUR = 3600
QUEUES = """
partitions:
  - name: default
    nodesortpolicy: {type: fair, resourceweights: {vcore: 2}}
    placementrules: [{name: user, create: true, parent: {name: fixed, value: teams}, filter: {users: [ann]}}]
    queues:
      - name: root
        queues:
          - name: teams
            parent: true
            submitacl: "ann,bob ops"
            resources: {max: {vcore: 8}}
            limits: [{users: [ann], maxapplications: 2}]
            childtemplate: {properties: {preemption.policy: fence}}
"""


@virtual
async def test_a_groups_back_off_goes_on_doubling():
    async with GroupWorld(group("a"), pod("p", 3)) as world:
        world.azure.stock_out("G4", "SkuNotAvailable")
        for _ in range(10):
            await sleep(100)
            await restart(world)
        said = (words for _, reason, words in world.cluster.announced if reason == "FailedToScaleUpGroup")
        assert [words.split()[7] for words in said] == ["300", "600", "1200"]


@virtual
async def test_a_sold_out_offering_is_not_tried_again_until_its_time_is_up():
    world, launches = World(pool(), pod("p"), market=ONE_SIZE), []
    world.intercept(world.cloud, "launch", lambda launch, *args: launches.append(1) or launch(*args))
    (size,) = ONE_SIZE.instance_types["default"]
    world.cloud.azure.stock_out(size.name)
    async with world:
        await sleep(60)
        tried = len(launches)
        await restart(world)
        await sleep(60)
        assert len(launches) == tried > 0
        world.cloud.azure.restock()
        await sleep(2 * HOUR)
        assert world.pod("p").node_name


@virtual
async def test_the_cap_on_deletions_holds():
    objects = pool(expire_after=5000, **STILL), pods("p", 3, 1.5, **WEB)
    async with World(*objects, market=ONE_SIZE, settings=settings(caps=Caps(deletions_per_hour=2))) as world:
        await sleep(UP)
        old = names(world.claims)
        await sleep(5000)
        await until(lambda: len(old & names(world.claims)) == 1)
        for _ in range(4):
            await restart(world)
            await sleep(300)
        assert len(old & names(world.claims)) == 1
        assert len(world.controller.hub.view.history.deletions) == 2


@virtual
async def test_a_groups_deletion_that_is_under_way_is_counted_once():
    async with GroupWorld(running(group("a"), 1)) as world:
        world.azure.timing = structs.replace(world.azure.timing, delete=120)
        await until(lambda: world.controller.hub.view.history.deletions)
        await sleep(6)
        await restart(world)
        await sleep(5)
        view = world.controller.hub.view
        assert [claim.deleted_at is not None for claim in view.claims.values()] == [True]
        assert len(view.history.deletions) == 1


@virtual
async def test_what_a_groups_nodes_taught_is_kept():
    async with GroupWorld(group("a"), pod("p", 3.5)) as world:
        world.alter_joining_nodes(
            lambda node: structs.replace(node, allocatable=FrozenMap({**node.allocatable, "cpu": 3000}))
        )
        await sleep(HOUR / 2)
        await restart(world)
        await sleep(HOUR / 2)
        assert (world.grows, world.sizes()) == ([("a", 1)], {"a": 0})


@pytest.mark.parametrize("after", [2, 30])
@virtual
async def test_a_move_goes_on_with_the_groups_node_that_was_bought_for_it(after):
    async with GroupWorld(running(group("a", 16), 1), group("b", 2), on("a0", "p")) as world:
        await until(lambda: world.grows)
        await sleep(after)
        await restart(world)
        await sleep(240)
        assert (world.sizes(), world.grows) == ({"a": 0, "b": 1}, [("b", 1)])


@virtual
async def test_nothing_is_bought_until_the_record_is_read():
    world = World(pool(), pod("p"))

    async def fails_at_first(read):
        if world.now() < 100:
            raise PortError("no answer")
        return await read()

    world.intercept(world.cluster, "read_record", fails_at_first)
    async with world:
        await sleep(99)
        assert not world.claims
        await sleep(300)
        assert world.pod("p").node_name


@virtual
async def test_it_is_written_soon_but_seldom():
    world, written = World(pool()), []
    world.intercept(world.cluster, "write_record", lambda write, data: written.append(data) or write(data))
    async with world:
        await sleep(HOUR)
        assert len(written) == 1
        for number in range(200):
            world.controller.hub.view.avoided.add(Avoid.NODE, f"n{number}", world.now(), Backoff(HOUR))
            await sleep(0.1)
        await sleep(5)
        assert len(written) <= 6
        assert len(record.unpack(written[-1]).avoided) == 200


def packed(**fields):
    return zlib.compress(msgpack.encode(fields))


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (b"", "is damaged"),
        (b"not a record", "is damaged"),
        (packed(version=1, avoided=[["node", "n", {"until": 1, "failures": 1}]])[:20], "is damaged"),
        (packed(version=1, history={"deletions": ["today"]}), "is damaged"),
        (packed(version=1, queues={"queues": {"root": 5}}), "is damaged"),
        (packed(version=2, avoided="in another form"), "is of version 2"),
    ],
    ids=["empty", "text", "cut short", "history", "queues", "newer"],
)
@virtual
async def test_a_record_that_cannot_be_used_is_a_warning(stored, words, caplog):
    world = World(pool(), pod("p"))
    world.cluster.record = stored
    async with world:
        await sleep(300)
        assert world.pod("p").node_name
        assert f"the record of the last run {words}" in caplog.text
        assert record.unpack(world.cluster.record).queues


def test_every_kind_and_the_queues_come_back_and_unknown_ones_are_passed_over():
    before, after = View(), View()
    kinds = [kind for kind in Avoid if kind is not Avoid.UNMOVABLE]
    for kind in kinds:
        for key in ("name", ("a", "b"), ()):
            before.avoided.add(kind, key, 5, Backoff(60, 600), "Why", "in words")
    before.history.evicted(pods("p", 2, **WEB), 5)
    room = FrozenMap({"cpu": 1})
    before.history.samples["a"] = Sample("hash", FrozenMap({"k": "v"}), (NOT_READY,), room, room)
    queues, _ = read_maps(None, ConfigData({"queues.yaml": QUEUES}))
    made = record.record_of(before, queues, 6)
    made.avoided.append(("of a later release", *made.avoided[0][1:]))
    read = record.unpack(record.pack(made)[0])
    for _ in range(2):
        record.restore(after, read)
    assert all(after.avoided.entries(kind) == before.avoided.entries(kind) for kind in kinds)
    assert after.history.evictions == before.history.evictions
    assert {*after.history.samples.values()} == {before.history.samples["a"]}
    assert (read.queues, hash(read.queues)) == (queues, hash(queues))


def test_a_record_that_is_too_large_keeps_the_latest():
    view, dice = View(), random.Random(1)
    for at in range(2000):
        view.avoided.add(Avoid.BIND, f"p{at}", at, Backoff(HOUR), message=dice.randbytes(200).hex())
    data, whole = record.pack(record.record_of(view, None, 2000))
    assert (len(data) <= record.MOST_BYTES, whole) == (True, False)
    assert record.unpack(data).avoided[-1][1] == "p1999"


def test_a_flood_of_failing_pods_pushes_out_no_back_off_of_purchases():
    view = View()
    view.avoided.add(Avoid.GROUP, "a", 0, Backoff(HOUR))
    for number in range(5000):
        view.avoided.add(Avoid.BIND, f"p{number}", 1, Backoff(HOUR))
    assert ("group", "a") in [each[:2] for each in record.record_of(view, None, 2).avoided]
