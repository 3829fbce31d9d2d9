"""What the fleet costs, against what it would after consolidation."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import pod
from tests.control.harness import virtual
from tests.control.shadow.bench import Bench, figures
from tests.decide.running import bought, generous, replica
from tests.nodegroups import group, running
from tonnage.cli.render.shadow_report import headline, show_report
from tonnage.control.runtime.journal import Kind
from tonnage.model.taints import DISRUPTED

HOUR = 3600


def oversized(**fields):
    return (
        generous(),
        bought("old", created_at=-HOUR),
        *(replica(f"p{n}", "old", 0.5, "web", **fields) for n in (0, 1)),
    )


@virtual
async def test_an_oversized_node_adds_up_to_dollars_and_stays_where_it_is(capsys):
    async with Bench(*oversized(), consolidate_every=120) as bench:
        summary = await bench.after(HOUR)
    fleet, spend = summary.fleet, summary.spend
    assert (figures(fleet.remove), figures(fleet.launch), fleet.evictions) == ((1, 0.6), (1, 0.1), 2)
    assert (spend.seconds, spend.real_usd) == (HOUR, pytest.approx(0.6))
    assert 0.1 <= round(spend.ours_usd, 6) < 0.12
    assert [(each.subject, each.reason) for each in bench.hub.journal.recent(kinds=[Kind.REMOVED])] == [
        ("old", "WouldHave")
    ]
    assert ([node.name for node in bench.nodes], bench.cluster.evictions) == (["old"], 0)
    assert "the fleet has cost $0.60" in headline(summary)
    show_report(summary)
    assert "Getting to $0.100/h now takes 2 evictions" in capsys.readouterr().out


@virtual
async def test_a_node_whose_pods_may_not_move_saves_nothing():
    async with Bench(*oversized(annotations={"karpenter.sh/do-not-disrupt": "true"})) as bench:
        spend = (await bench.after()).spend
    assert spend.ours_usd == spend.real_usd > 0


@virtual
async def test_time_in_which_a_watch_was_broken_is_left_out_however_short_the_break():
    async with Bench(*oversized(), consolidate_every=100) as bench:
        await sleep(150)
        bench.onlooker.current = False
        assert (await bench.after(5)).fleet is None
        bench.onlooker.current = True
        assert (await bench.after(150)).spend.seconds == 200


@virtual
async def test_a_node_that_is_empty_at_one_look_only_saves_nothing():
    async with Bench(generous(), bought("idle", created_at=-HOUR)) as bench:
        assert bench.observer.summary().fleet.remove.nodes == 1
        bench.add(replica("p", "idle", 7.5, "web"))
        spend = (await bench.after()).spend
    assert spend.ours_usd == spend.real_usd > 0
    assert not bench.hub.journal.recorded


@virtual
async def test_a_removal_that_the_incumbent_has_begun_is_its_own():
    async with Bench(generous(), bought("idle", created_at=-HOUR)) as bench:
        before = (await bench.after(40)).spend
        bench.change(bench.nodes[0], taints=(DISRUPTED,))
        await sleep(100)
        bench.remove("idle")
        summary = await bench.after()
    assert summary.spend.real_usd - summary.spend.ours_usd == pytest.approx(before.real_usd)
    assert (structs.astuple(summary.removals.real), summary.removals.both) == ((1, 0.6, 0), 1)


@virtual
async def test_an_unneeded_node_of_a_group_would_go_after_its_time():
    async with Bench(running(group("a", 4, 0.2), 1), consolidate_every=120) as bench:
        assert (await bench.after(300)).fleet.remove.nodes == 0
        assert figures((await bench.after(900)).fleet.remove) == (1, 0.2)


@virtual
async def test_a_fault_in_planning_leaves_a_gap_and_keeps_the_figures(monkeypatch):
    async with Bench(*oversized(), consolidate_every=100) as bench:
        await sleep(150)
        with monkeypatch.context() as broken:
            for module in ("fleet.preview", "verdicts.plan_pods"):
                broken.setattr(f"tonnage.control.shadow.{module}", lambda *args: 1 / 0)
            bench.add(pod("a", 1))
            await sleep(5)
            bench.bind("old", "a")
            during = await bench.after(100)
        summary = await bench.after(200)
    assert (during.fleet, during.spend.seconds) == (None, 100)
    assert (summary.spend.seconds, summary.binds.uncompared, summary.open_pods) == (200, 1, 0)
