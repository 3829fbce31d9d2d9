"""The election on a real API server, by clocks that the tests set."""

import asyncio
import contextlib
import json
import time

import pytest

from tests.kube.scripted import on_loop
from tests.live import eventually
from tonnage.app.leadership import Leadership, LeadershipLostError
from tonnage.kube.client.errors import ApiError
from tonnage.kube.client.http import MERGE_PATCH, connect
from tonnage.kube.client.lease import Candidate, Terms
from tonnage.ports.fence import Fence


class Election:
    def __init__(self, client, name):
        self.client, self.now = client, 0.0
        self.path = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}"
        self.a = Candidate(Terms(name=name), "a", lambda: self.now)
        self.b = Candidate(Terms(name=name), "b", lambda: self.now + 1e6)

    async def at(self, now, *candidates):
        """Who leads once these have bid."""
        self.now = now
        for each in candidates:
            await each.bid(self.client)
        return "".join(each.identity for each in (self.a, self.b) if each.leads)

    async def spec(self):
        return json.loads(await self.client.request("GET", self.path))["spec"]

    async def edit(self, **spec):
        await self.client.request("PATCH", self.path, {"spec": spec}, content_type=MERGE_PATCH)


@contextlib.asynccontextmanager
async def election(plane, name):
    async with connect(str(plane.kubeconfig)) as client:
        held = Election(client, name)
        yield held, held.a, held.b


@on_loop
async def test_a_lease_expires_by_when_it_was_seen_to_change_whatever_times_it_holds(control_plane):
    async with election(control_plane, "expiry") as (held, a, b):
        assert await held.at(0, a, b) == "a"
        assert await held.at(9, a) == "a"
        assert a.term_left() == 15
        await held.edit(renewTime="2001-01-01T00:00:00.000000Z")
        assert await held.at(18, b) == "a"
        assert await held.at(19.1, a, b) == ""  # A term that has lapsed is not renewed.
        assert await held.at(32.9, b) == ""
        assert await held.at(33, b, a) == "b"
        assert (await held.spec())["leaseTransitions"] == 1


@on_loop
async def test_of_two_bids_at_once_one_holds(control_plane):
    async with election(control_plane, "race") as (held, a, b):
        request, both_have_read = held.client.request, asyncio.Barrier(2)

        async def in_step(method, *args):
            if method == "PUT":
                await both_have_read.wait()
            return await request(method, *args)

        held.client.request = in_step
        outcomes = await asyncio.gather(a.bid(held.client), b.bid(held.client), return_exceptions=True)
        assert sum(isinstance(each, ApiError) for each in outcomes) == 1
        assert await held.at(0) == (await held.spec())["holderIdentity"]


@on_loop
async def test_a_released_lease_is_taken_at_once_and_only_its_holder_releases_it(control_plane):
    async with election(control_plane, "release") as (held, a, b):
        await held.at(0, a, b)
        await a.release(held.client)
        assert await held.at(0, b) == "b"
        await a.release(held.client)
        assert (await held.spec())["holderIdentity"] == "b"


@on_loop
async def test_deleting_the_lease_makes_no_second_leader(control_plane):
    async with election(control_plane, "deleted") as (held, a, b):
        await held.at(0, a, b)
        await held.client.request("DELETE", held.path)
        assert await held.at(1, b) == "a"
        assert await held.at(2, a, b) == "a"
        assert (await held.spec())["holderIdentity"] == "a"


@on_loop
async def test_renewals_go_on_while_the_loop_is_blocked_and_end_when_another_holds_it(control_plane):
    terms = Terms(name="blocked", duration=90, renew_deadline=60, retry_period=0.05)
    leadership = Leadership(terms, lambda: connect(str(control_plane.kubeconfig)))
    async with election(control_plane, "blocked") as (held, *_), leadership.bidding():
        assert "does not hold" in leadership.bar("POST", "/")
        await leadership.won.wait()
        assert leadership.bar("POST", "/") == ""
        first, give_up_at = leadership.candidate._leads_until, time.monotonic() + 60
        while leadership.candidate._leads_until == first:  # With no await.
            assert time.monotonic() < give_up_at
            time.sleep(0.05)  # noqa: ASYNC251
        await held.edit(holderIdentity="other")
        await eventually(lambda: leadership.bar("POST", "/"), "the fence to close")
        with pytest.raises(LeadershipLostError, match="as other holds it"):
            await leadership.guard()


@on_loop
async def test_a_leader_whose_watches_stay_broken_makes_way(control_plane, monkeypatch):
    terms = Terms(name="blind", duration=90, renew_deadline=60, retry_period=0.05)
    leadership = Leadership(terms, lambda: connect(str(control_plane.kubeconfig)))
    async with leadership.bidding():
        await leadership.won.wait()
        monkeypatch.setattr("tonnage.app.leadership._HUNG_SECONDS", 1.5)
        with pytest.raises(LeadershipLostError, match="not renewed in time"):
            async with asyncio.timeout(60):
                await leadership.guard(is_blind=lambda: True)


@on_loop
async def test_a_lapsed_lease_is_released_once_the_server_answers_again(control_plane):
    terms, refusals = Terms(name="outage", duration=2.1, renew_deadline=2, retry_period=0.05), []

    def outage(method, path):
        """From the win until the third try after the lapse."""
        if leadership.won.is_set() and not leadership.candidate.leads:
            refusals.append(method)
        return "the server is down" if leadership.won.is_set() and len(refusals) < 3 else ""

    async def lead():
        async with leadership.bidding():
            await leadership.guard()

    leadership = Leadership(terms, lambda: connect(str(control_plane.kubeconfig), fence=Fence(outage)))
    async with election(control_plane, "outage") as (held, *_):
        with pytest.RaisesGroup(LeadershipLostError):
            await lead()
        assert not (await held.spec()).get("holderIdentity")
