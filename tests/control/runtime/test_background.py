import asyncio
import gc
import threading
import time
import weakref

import pytest

from benchmarks.campaign.trial import trial
from tests.build import pod, pool
from tests.kube.stage import until
from tests.random_cluster import small_market
from tonnage.control.runtime import background
from tonnage.control.runtime.background import BackgroundPlanner, in_background, stuck_decision
from tonnage.decide.packing.effort import checkpoint
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.sim.faults.replica import Replica
from tonnage.state.fleet import Fleet
from tonnage.state.view import View


def planning():
    return BackgroundPlanner(Settings())(View([pool(), pod("p")]), small_market(), 0)


def test_it_plans():
    assert [launch.pods for launch in asyncio.run(planning()).launches] == [("default/p",)]


def test_a_decision_is_stuck_only_if_it_passes_no_checkpoint_or_never_ends():
    step, stepped = threading.Semaphore(0), threading.Semaphore(0)

    def decide(view):
        for _ in range(2):
            step.acquire()
            checkpoint()
            stepped.release()

    async def probe():
        task = asyncio.create_task(in_background(View(), decide))
        await asyncio.sleep(0)
        began = time.monotonic()
        step.release()
        stepped.acquire()
        found = [stuck_decision(began + 600), stuck_decision(began + 800)]
        step.release()
        stepped.acquire()
        found.append(stuck_decision(began + 2000))
        await task
        return [*found, stuck_decision(began + 3000)]

    assert asyncio.run(probe()) == [
        "",
        "a plan has made no progress for 200 s",
        "a plan has not ended in 2000 s",
        "",
    ]


def test_an_error_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(background, "plan", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(planning())


@pytest.mark.parametrize("cancels", [1, 2])
def test_cancelling_ends_an_endless_plan_and_its_thread(cancels):
    solving = threading.Event()

    def endless(view):
        while True:
            solving.set()
            plan(view, small_market(), 0, Settings())

    async def cancel_it():
        task = asyncio.create_task(in_background(View([pool(), pod("p")]), endless))
        await until(solving.is_set)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert "planner" not in [thread.name for thread in threading.enumerate()]

    asyncio.run(cancel_it())


def test_the_loop_and_other_decisions_run_on_until_a_cancelled_one_reaches_a_checkpoint():
    solving, go_on, steps = threading.Event(), threading.Event(), []

    def stuck(view):
        solving.set()
        steps.append("let go" if go_on.wait(30) else "held the loop")
        checkpoint()
        steps.append("went on")

    async def cancel_it():
        task = asyncio.create_task(in_background(View([]), stuck))
        await until(solving.is_set)
        task.cancel()
        assert (await planning()).launches
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_it())
    assert steps == ["let go"]


@pytest.mark.parametrize("seed", range(8))
def test_a_decision_leaves_no_copy_of_the_fleet_in_a_cycle(monkeypatch, seed):
    """Only a full collection would free it, and that stops every thread for as long as it takes."""
    copies, left, copy = [], [], Fleet.copy

    def noting_copy(fleet):
        twin = copy(fleet)
        copies.append(weakref.ref(twin))
        return twin

    async def think(replica, view, decide):
        copies.clear()
        gc.disable()
        try:
            result = decide(view.snapshot())
            left.append(sum(each() is not None for each in copies))
        finally:
            gc.enable()
        return result

    monkeypatch.setattr(Fleet, "copy", noting_copy)
    monkeypatch.setattr(Replica, "think", think)
    trial(seed)
    assert set(left) == {0}
