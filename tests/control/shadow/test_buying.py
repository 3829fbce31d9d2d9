"""What would have been bought and bound, against what was."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import node, pod, pods, pool
from tests.control.harness import virtual
from tests.control.shadow.bench import Bench, figures
from tests.nodegroups import group
from tests.sim.queueing import job, member, queue, task_groups, tree
from tonnage.control.runtime.journal import Kind
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import INSTANCE_TYPE
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import PLACEHOLDER
from tonnage.ports.errors import PortError

POOL = pool(consolidate_after=None)
NOTHING = 0, 0


@virtual
async def test_it_undercuts_first_fit_though_that_buys_before_its_own_batch_closes():
    async with Bench(POOL, incumbent={"first_fit": True}) as bench:
        bench.add(*pods("web", 2, 3))
        await sleep(0.5)
        assert bench.claims
        assert not bench.hub.journal.recorded
        found = (await bench.after()).purchases
        assert sum(vm.usd_per_hour for vm in bench.cloud.vms.values()) == 0.6
    assert (found.pods, figures(found.ours), figures(found.real)) == (2, (2, 0.4), (1, 0.6))
    decisions = bench.hub.journal.recent(kinds=[Kind.BOUGHT])
    assert [(each.reason, each.message[:17]) for each in decisions] == [
        ("WouldHave", "would have bought")
    ] * 2


@virtual
async def test_it_claims_nothing_against_its_own_like():
    async with Bench(POOL, incumbent={"preferences": True}) as bench:
        for wave in range(5):
            bench.add(*pods(f"wave{wave}", 3, 1.5))
            await sleep(40)
        summary = await bench.after()
        paid = len(bench.cloud.vms), round(sum(vm.usd_per_hour for vm in bench.cloud.vms.values()), 6)
    assert figures(summary.purchases.ours) == figures(summary.purchases.real) == paid
    assert summary.open_pods == 0


@virtual
async def test_pods_that_are_on_their_new_node_before_the_batch_closes_are_planned_without_it():
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3))
        bench.claim("n", "D8")
        bench.join("n", "D8", "a")
        found = (await bench.after()).purchases
    assert (figures(found.ours), figures(found.real)) == ((1, 0.2), (1, 0.6))


@virtual
async def test_pods_that_stay_pending_over_many_batches_are_bought_for_once():
    async with Bench(POOL) as bench:
        for name, cpu in ("a", 3), ("b", 0.5), ("c", 3):
            bench.add(pod(name, cpu))
            await sleep(400)
        found = bench.observer.summary().purchases
        assert (figures(found.would_buy), figures(found.ours)) == ((2, 0.4), NOTHING)
        bench.join("n", "D8", "a", "b", "c")
        found = (await bench.after()).purchases
    assert [figures(each) for each in (found.would_buy, found.ours, found.real)] == [
        (2, 0.4),
        (2, 0.4),
        (1, 0.6),
    ]


@virtual
async def test_a_node_is_not_bought_again_for_the_pod_that_the_incumbent_leaves_behind():
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3), pod("b", 0.5))
        await sleep(5)
        bench.join("n", "D4", "a")
        await sleep(2000)
        bench.add(pod("c", 0.1))
        await sleep(5)
        bench.join("m", "D2", "b", "c")
        found = (await bench.after()).purchases
    assert figures(found.would_buy) == figures(found.ours) == (1, 0.2)


@virtual
async def test_pods_that_are_deleted_while_pending_count_on_neither_side():
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3))
        await sleep(5)
        bench.claim("n", "D8")
        bench.delete("a")
        bench.join("n", "D8")
        summary = await bench.after()
    found = summary.purchases
    assert (figures(found.ours), figures(found.real), figures(found.other)) == (NOTHING, NOTHING, (1, 0.6))
    assert (figures(found.would_buy), summary.binds.uncompared, summary.open_pods) == ((1, 0.2), 1, 0)


@virtual
async def test_a_node_that_was_on_its_way_at_the_start_is_common_to_both_sides():
    bench = Bench(POOL, pod("a", 3))
    bench.claim("n", "D8")
    bench.change(bench.claims[0], allocatable=node("", 8).allocatable)
    async with bench:
        await sleep(5)
        bench.join("n", "D8", "a")
        found = (await bench.after()).purchases
    assert {figures(each) for each in (found.would_buy, found.real, found.other)} == {NOTHING}


@virtual
async def test_a_node_that_joins_before_its_claim_names_it_is_one_node():
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3))
        bench.cluster.put(NodeClaim(name="early", node_class="default"))
        bench.join("n", "D8", "a")
        bench.change(bench.claims[0], provider_id="n", initialized_at=bench.now())
        found = (await bench.after(1000)).purchases
    assert (figures(found.real), figures(found.other)) == ((1, 0.6), NOTHING)


@pytest.mark.parametrize("someone_waits", [False, True])
@virtual
async def test_a_node_that_came_for_other_reasons_is_no_saving_when_a_pod_strays_onto_it(someone_waits):
    async with Bench(POOL, node("old"), [pod("huge", 99)] * someone_waits) as bench:
        bench.join("surge", "D8")
        await sleep(2)
        bench.add(pod("a"))
        bench.bind("surge", "a")
        found = (await bench.after()).purchases
    assert (figures(found.real), figures(found.other)) == (NOTHING, (1, 0.6))


@virtual
async def test_a_size_with_no_price_is_counted_apart():
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3))
        bench.join("n", "D8", "a")
        bench.change(bench.nodes[0], labels=FrozenMap({INSTANCE_TYPE: "Rare"}))
        summary = await bench.after()
    for nodes in (summary.purchases.real, summary.fleet.real):
        assert structs.astuple(nodes) == (1, 0, 1)


@virtual
async def test_the_share_of_a_pod_that_tonnage_cannot_serve_is_no_saving(expect_violation):
    async with Bench(POOL) as bench:
        bench.add(pod("a", 3), pod("odd", 1, unsupported=["spec.resourceClaims"]))
        expect_violation("bind of default/odd to n: Unsupported")
        bench.join("n", "D8", "a", "odd")
        summary = await bench.after()
    assert (figures(summary.purchases.real), figures(summary.purchases.unserved)) == ((1, 0.45), (0, 0.15))
    assert summary.binds.unserved == 1


@virtual
async def test_it_shows_what_a_blind_incumbent_buys_for_work_over_its_quota():
    async with Bench(POOL, tree(queue("a", most=7))) as bench:
        bench.add(*(job(f"j{n}", cpu=7) for n in range(3)))
        for name in "abc":
            bench.join(name, "D8")
        await sleep(5)
        bench.bind("a", "j0")
        summary = await bench.after()
    found = summary.purchases
    assert [figures(each) for each in (found.ours, found.real, found.unadmitted)] == [
        (1, 0.6),
        (1, 0.6),
        (2, 1.2),
    ]
    assert summary.waiting == {"QueueQuota": 2}


@virtual
async def test_a_pod_that_is_bound_the_moment_its_quota_frees_is_not_called_unadmitted(expect_violation):
    async with Bench(
        node("n", 8), tree(queue("a", most=2)), job("first", cpu=2, on="n"), buys=False
    ) as bench:
        bench.add(job("second", cpu=2), job("third", cpu=2))
        assert (await bench.after(5)).waiting == {"QueueQuota": 2}
        bench.delete("first")
        bench.bind("n", "second")
        assert (await bench.after(5)).binds.unadmitted == 0
        expect_violation("bind of default/third to n: root.a uses")
        bench.bind("n", "third")
        binds = (await bench.after()).binds
    assert (binds.same_node, binds.unadmitted) == (1, 1)


@virtual
async def test_a_gang_is_bought_for_once_whatever_placeholders_and_members_come(expect_violation):
    request = task_groups(work=(2, 3))
    async with Bench(POOL, tree(queue("a", most=6))) as bench:
        bench.add(member("m0", request, cpu=3, created_at=bench.now()))
        bench.add(*(job(f"tg{n}", cpu=3, app_id="g", unsupported=[PLACEHOLDER]) for n in range(2)))
        await sleep(5)
        expect_violation("bind of default/tg. to n: Unsupported")
        bench.join("n", "D8", "tg0", "tg1")
        bench.add(member("m1", request, cpu=3, created_at=bench.now()))
        await sleep(5)
        bench.delete("tg0", "tg1")
        bench.bind("n", "m0", "m1")
        found = (await bench.after()).purchases
    assert [figures(each) for each in (found.would_buy, found.ours, found.real)] == [
        (2, 0.4),
        (2, 0.4),
        (1, 0.6),
    ]


@virtual
async def test_room_for_members_that_never_come_is_given_up_with_the_gangs_time_out():
    driver = member("driver", task_groups(timeout=100, work=(2, 3)), cpu=3, created_at=0, on="n")
    async with Bench(POOL, node("n"), tree(queue("a", most=6)), driver) as bench:
        bench.add(job("other", cpu=3, created_at=1))
        assert (await bench.after(50)).waiting == {"QueueQuota": 1}
        assert (await bench.after(300)).waiting == {}


@virtual
async def test_node_groups_are_compared_with_the_incumbents_instances_taken_off_their_size():
    groups = group("small", 4, 0.2, max_size=1), group("large", 8, 0.9)
    async with Bench(*groups, incumbent={"first_fit": True}, batch_idle=100, batch_max=100) as bench:
        bench.add(pod("a", 3))
        found = (await bench.after(400)).purchases
    assert figures(found.ours) == figures(found.real) == (1, 0.2)


@virtual
async def test_binds_are_compared_by_place_and_by_time(expect_violation):
    nodes = node("full", labels={"a": "1"}), node("empty")
    async with Bench(*nodes, buys=False) as bench:
        bench.add(*(pod(name, node_selector={"a": "1"}) for name in ("same", "other", "slow")))
        bench.bind("full", "same")
        expect_violation("bind of default/other to empty: NodeSelector")
        bench.bind("empty", "other")
        await sleep(31)
        bench.bind("full", "slow")
        summary = await bench.after()
    binds = summary.binds
    assert (binds.would_bind, binds.same_node, binds.other_node, binds.later) == (3, 2, 1, 1)
    assert (round(binds.later_seconds), summary.fleet) == (30, None)


@virtual
async def test_as_an_autoscaler_alone_it_follows_only_pods_that_their_scheduler_refused():
    async with Bench(POOL, node("old"), settings=Settings(scheduler_names=frozenset())) as bench:
        bench.add(pod("easy"), pod("hard", 7))
        bench.bind("old", "easy")
        assert (await bench.after(5)).open_pods == 0
        bench.change(bench.pod("hard"), unschedulable=True)
        bench.join("n", "D8", "hard")
        summary = await bench.after()
    assert (summary.binds.would_bind, figures(summary.purchases.ours)) == (0, (1, 0.6))


@virtual
async def test_what_came_while_the_view_was_stale_is_no_saving():
    async with Bench(POOL) as bench:
        bench.onlooker.current = False
        bench.add(pod("a", 3))
        bench.join("n", "D8", "a")
        assert "stale" in (await bench.after(20)).doubt
        bench.onlooker.current = True
        summary = await bench.after()
    found = summary.purchases
    assert (summary.doubt, found.pods, figures(found.real), figures(found.other)) == (
        "",
        0,
        NOTHING,
        (1, 0.6),
    )


@pytest.mark.parametrize("has_prices", [True, False])
@virtual
async def test_it_forgets_as_fast_as_it_learns_on_a_cluster_that_is_never_quiet(has_prices):
    async def refuse(classes):
        raise PortError("Azure does not answer")

    async with Bench(POOL, consolidate_every=3600) as bench:
        bench.seller.market = bench.seller.market if has_prices else refuse
        for turn in range(40):
            bench.add(pod(f"p{turn}", 3))
            await sleep(60)
            bench.join(f"n{turn}", "D4", f"p{turn}")
            if turn:
                bench.delete(f"p{turn - 1}")
                bench.cluster.remove(Node, f"n{turn - 1}")
            assert bench.observer.summary().open_pods <= 8
        found = (await bench.after(1000)).purchases
    assert (found.real.nodes, found.other.nodes) == ((40, 0) if has_prices else (0, 40))
    assert figures(found.ours) == figures(found.real)
