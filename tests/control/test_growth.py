"""Generations of ever-new pods, apps, queues, pools and nodes must leave nothing behind in a controller."""

import asyncio
from contextlib import nullcontext
from itertools import pairwise
from types import SimpleNamespace

import pytest
from msgspec import structs

from tests import build
from tests.control.holdings import holdings
from tests.control.shadow.bench import Onlooker
from tests.kube.stage import running as beside
from tests.nodegroups import GroupWorld, group
from tests.random_cluster import Size, small_market
from tests.sim.queueing import budget, task_groups, tree
from tests.web.harness import running, virtual
from tonnage.control.runtime.config import Config
from tonnage.control.runtime.hub import Hub
from tonnage.control.shadow.observer import Observer
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import PodGroup
from tonnage.model.labels import CAPACITY_TYPE, HOSTNAME
from tonnage.model.pods import GroupRef, Namespace, Owner, Pod, Submission
from tonnage.model.pools import NodeClass
from tonnage.model.queues import PlacementRule, RuleKind
from tonnage.ports.errors import PortError
from tonnage.state.history import History
from tonnage.state.table import NodeTable, Row

WARM_UP, GENERATIONS = 2, 6
# So that the caches which have a fixed bound fill during the warm-up.
BOUNDS = {
    "control.scheduling.scheduler._MANY": 5,
    "state.table._MOST_COLUMNS": 6,
    "state.table._SPARE_VALUES": 0,
    "state.census._KEPT_COUNTS": 4,
    "control.runtime.timeline.MOST_POINTS": 2,
}
MARKET = small_market(Size("D4", 4, 0.2, spot_usd_per_hour=0.1), zones=1)
QUEUES = tree(rules=(PlacementRule(kind=RuleKind.TAG, value="namespace", create=True),))


def generation(n):
    home, own = f"team-{n}", {f"example.test/pool-{n}": "yes"}

    def pods(app, count, cpu, asks=None, **fields):
        app, user = f"{app}-{n}", f"user-{n}"
        asks = Submission(app_id=app, user=user, groups=(user,), **asks or {})
        usual = {
            "namespace": home,
            "labels": {"app": app},
            "owner": Owner("ReplicaSet", app),
            "submission": asks,
        }
        return build.pods(app, count, cpu + n / 1000, **usual | fields)

    web = build.query(f"web-{n}", home)
    apart = structs.replace(build.term(""), pods=web)
    even = structs.replace(build.spread("", HOSTNAME, 2), pods=web)
    capacity = build.need(CAPACITY_TYPE, "In", "spot")
    return [
        Namespace(name=home),
        NodeClass(name=f"class-{n}"),
        build.pool(f"pool-{n}", capacity, labels=own, consolidate_after=0),
        build.daemon_set(f"agent-{n}", namespace=home),
        structs.replace(budget(f"web-{n}", max_unavailable=1), namespace=home),
        PodGroup(namespace=home, name=f"group-{n}", min_member=2),
        *pods("web", 2, 0.5, node_selector=own, anti_affinity=(apart,), spread=(even,)),
        *pods("brief", 3, 2.5, node_selector=own),
        *pods("gang", 2, 1, {"gang": task_groups(work=(3, 1)), "task": "work"}, node_selector=own),
        *pods("grouped", 2, 1, {"pod_group": GroupRef(f"group-{n}")}, node_selector={"team": "batch"}),
        *pods("misfit", 1, 1, more={f"example.test/device-{n}": 1}),
        *pods("unbindable", 1, 0.1, node_selector=own),
    ]


async def refuse_some(bind, pod, placement):
    if pod.name.startswith("unbindable"):
        raise PortError("a webhook denies it")
    await bind(pod, placement)


def shadow_of(world):
    hub = Hub(Onlooker(world.cluster), Config(), world.now)
    seller = SimpleNamespace(
        market=world.cloud.market, inspect=world.cloud.inspect, watch=lambda _: asyncio.Event().wait()
    )
    return Observer(hub, seller, None)


async def live_through(world, client, n):
    objects = generation(n)
    for obj in objects:
        world.cluster.put(structs.replace(obj, created_at=world.now()) if isinstance(obj, Pod) else obj)
    await asyncio.sleep(300)
    assert {name.partition("-")[0] for name in world.pending()} == {"misfit", "unbindable"}
    for page in ("/metrics", "/api/overview", "/api/nodes", "/ws/v1/partition/default/queues"):
        assert await client.status(page) == 200
    world.cloud.take_back(next(name for name, vm in world.cloud.vms.items() if f"pool-{n}" in name))
    await asyncio.sleep(200)
    world.finish("brief")
    await asyncio.sleep(600)  # Time to consolidate.
    world.finish()
    await asyncio.sleep(300)
    for obj in objects:
        world.cluster.remove(type(obj), obj.key)
    await asyncio.sleep(900)
    assert not world.nodes
    await client.metrics()


@pytest.mark.long
@pytest.mark.parametrize("shadowed", [False, pytest.param(True, marks=pytest.mark.slow)])
@virtual
async def test_a_controller_holds_no_more_after_many_generations_than_after_a_few(monkeypatch, shadowed):
    for bound, small in BOUNDS.items():
        monkeypatch.setattr(f"tonnage.{bound}", small)
    world = GroupWorld(
        QUEUES,
        group("batch", labels=FrozenMap({"team": "batch"})),
        market=MARKET,
        scale_down_unneeded_time=60,
    )
    world.intercept(world.cluster, "bind", refuse_some)
    outside = world, world.cluster, world.cloud, world.groups, asyncio.current_task()
    sizes = []
    async with running(world) as client, beside(shadow_of(world).run()) if shadowed else nullcontext():
        for n in range(WARM_UP + GENERATIONS):
            await live_through(world, client, n)
            sizes.append(holdings(world.controller, *asyncio.all_tasks(), outside=outside))
    assert ever_growing(sizes[WARM_UP:]) == []


def ever_growing(sizes):
    """A cache that is emptied now and then goes up and down."""
    return [holder for holder in sizes[-1] if all(a[holder] < b[holder] for a, b in pairwise(sizes))]


def test_a_leak_is_seen_and_named():
    history, sizes = History(), []
    for n in range(3):
        history.pod_events[f"node-{n}"] = 0
        sizes.append(holdings([history.copy]))
    assert ever_growing(sizes) == ["History.pod_events"]


def test_a_table_forgets_old_nodes_and_keys_that_were_asked_for_once():
    table, sizes = NodeTable([None]), []
    table.column(HOSTNAME)
    for n in range(1000):
        table.put(0, Row(name=f"node-{n}", labels=FrozenMap({HOSTNAME: f"node-{n}"}), room={}))
    assert holdings(table).total() < 200
    for n in range(1000):
        table.column(f"label-{n}"), table.free(f"device-{n}")
        if n in (499, 999):
            sizes.append(holdings(table).total())
    assert sizes[0] == sizes[1]
    assert table.column(HOSTNAME).among(["node-999"]).all()
