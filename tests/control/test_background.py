import asyncio
import gc
import threading
import weakref

import pytest

from benchmarks.campaign.trial import trial
from tests.build import pod, pool
from tests.random_cluster import small_market
from tonnage.control import background
from tonnage.control.background import BackgroundPlanner
from tonnage.decide.settings import Settings
from tonnage.sim.faults.replica import Replica
from tonnage.state.fleet import Fleet
from tonnage.state.view import View


def planning():
    return BackgroundPlanner(Settings())(View([pool(), pod("p")]), small_market(), 0)


def test_it_plans():
    assert [launch.pods for launch in asyncio.run(planning()).launches] == [("default/p",)]


def test_an_error_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(background, "plan", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(planning())


def test_the_loop_runs_on_during_an_endless_solve_and_cancelling_ends_it(monkeypatch):
    solving = threading.Event()

    def endless(*args):
        while True:
            solving.set()

    async def cancel_it():
        task = asyncio.create_task(planning())
        while not solving.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    monkeypatch.setattr(background, "plan", endless)
    asyncio.run(cancel_it())
    assert "planner" not in [thread.name for thread in threading.enumerate()]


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
