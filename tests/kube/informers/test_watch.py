import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.kube.scripted import hang_up, on_loop, silence, status, talking
from tests.kube.stage import claim, running, until
from tests.kube.wire import table
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.informers.feed import Feed
from tonnage.kube.informers.watch import Pace, Watcher
from tonnage.kube.wire.kinds import KINDS

QUICK = Pace(catch_up_s=0.01, first_pause_s=0.001, longest_pause_s=0.01)
EXPIRED = ("ERROR", {"kind": "Status", "code": 410, "message": "too old resource version"})


def thing(name, version, uid=None, **fields):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": str(version)}, **fields}


def listing(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": list(items)}


def stream(*events, then=None, tail=b""):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        lines = (json.dumps({"type": kind, "object": obj}) + "\n" for kind, obj in events)
        await response.write("".join(lines).encode() + tail)
        if then:
            await then(request)
        return response

    return answer


@contextlib.asynccontextmanager
async def watching(folder, *answers, pace=QUICK):
    """Enters once the script has run out and the watch is open again."""
    seen = []

    def take(change):
        seen.append(("-" if change.gone else "+") + json.loads(change.raw)["metadata"]["uid"])

    async with talking(folder, *answers) as (server, client):
        server.otherwise = stream(then=silence)
        watcher = Watcher(client, "/things", take, pace=pace)
        async with running(watcher.run()):
            await until(lambda: len(server.requests) > len(answers) and watcher.current)
            yield server, seen
        assert not watcher.current


BREAKS = {
    "the server's own end": [stream(("ADDED", thing("b", 7)))],
    "a dropped connection": [stream(("ADDED", thing("b", 7))), stream(then=hang_up, tail=b'{"type": "ADD')],
    "an outage": [
        stream(("ADDED", thing("b", 7))),
        hang_up,
        hang_up,
        lambda _: status(503),
        lambda _: status(403),
    ],
    "a proxy's page": [stream(("ADDED", thing("b", 7)), tail=b"<html>\n")],
    "an error in the stream": [stream(("ADDED", thing("b", 7)), ("ERROR", {"code": 500}))],
    "a bookmark": [stream(("ADDED", thing("b", 6)), ("BOOKMARK", {"metadata": {"resourceVersion": "7"}}))],
    "a very long line": [stream(("ADDED", thing("b", 7, data="x" * 3_000_000)))],
}


@table("script", BREAKS)
@on_loop
async def test_a_watch_resumes_from_the_last_version(tmp_path, script):
    async with watching(tmp_path, listing(5, thing("a", 1)), *script) as (server, seen):
        assert seen == ["+a", "+b"]
        assert server.requests[-1].query["resourceVersion"] == "7"


@on_loop
async def test_a_silent_connection_is_replaced(tmp_path):
    async with watching(tmp_path, listing(5), stream(then=silence), pace=replace(QUICK, silence_s=0.2)) as (
        server,
        _,
    ):
        assert [request.query["resourceVersion"] for request in server.requests[1:3]] == ["5", "5"]


EXPIRIES = {
    "in the stream": stream(EXPIRED),
    "as the status": lambda _: status(410),
    "after a restore": lambda _: status(504, details={"causes": [{"reason": "ResourceVersionTooLarge"}]}),
}


@table("expiry", EXPIRIES)
@on_loop
async def test_a_new_listing_delivers_what_was_missed_and_nothing_else(tmp_path, expiry):
    before = listing(5, thing("same", 1), thing("changed", 2), thing("reborn", 3), thing("deleted", 4))
    after = listing(
        9, thing("same", 1), thing("changed", 6), thing("reborn", 7, "successor"), thing("new", 8)
    )
    async with watching(tmp_path, before, expiry, after) as (server, seen):
        assert seen[4:] == ["+changed", "-reborn", "+successor", "+new", "-deleted"]
        assert server.requests[-1].query["resourceVersion"] == "9"


@on_loop
async def test_a_listing_that_breaks_off_deletes_nothing(tmp_path):
    a, b = thing("a", 1), thing("b", 2)
    script = [listing(5, a, b), stream(EXPIRED), listing(6, a, more="2"), status(410)]
    async with watching(tmp_path, *script, listing(7, a, more="2"), listing(7, b)) as (server, seen):
        assert seen == ["+a", "+b"]
        assert [request.query.get("continue") for request in server.requests[2:6]] == [None, "2", None, "2"]


@on_loop
async def test_a_watch_is_not_current_while_it_is_broken_or_cannot_reconnect(tmp_path):
    async with talking(tmp_path, listing(5)) as (server, client):
        server.otherwise = silence
        watcher = Watcher(client, "/things", print, pace=QUICK)
        await watcher.sync()
        assert watcher.current
        async with running(watcher.run()):
            await until(lambda: server.requests[1:] and not watcher.current)
        server.otherwise = lambda _: status(503)
        async with running(watcher.run()):
            await until(lambda: len(server.requests) > 5)
            assert not watcher.current
            server.otherwise = stream(then=silence)
            await until(lambda: watcher.current)


@on_loop
async def test_the_pauses_between_failures_grow_up_to_a_limit(tmp_path, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr("random.uniform", lambda low, high: high)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(pauses.append(seconds) or 0))
    async with talking(tmp_path, *[status(500) for _ in range(5)], listing(1)) as (_, client):
        await Watcher(client, "/things", print, pace=Pace(first_pause_s=1, longest_pause_s=5)).sync()
    assert [pause for pause in pauses if pause] == [1, 2, 4, 5, 5]


@on_loop
async def test_a_bug_in_the_consumer_is_not_taken_for_an_outage(tmp_path):
    def broken(change):
        raise TimeoutError

    async with talking(tmp_path, listing(1), stream(("ADDED", thing("a", 2)))) as (_, client):
        with pytest.raises(TimeoutError):
            await Watcher(client, "/things", broken).run()


@on_loop
async def test_a_claim_that_came_and_went_during_an_outage_is_reported_gone(tmp_path):
    events, created = [], claim(uid="u", version=6)
    async with talking(tmp_path, listing(5), listing(9)) as (_, client):
        feed = Feed(client, KINDS["NodeClaim"], Decoder(), events.append, print, QUICK)
        await feed.watcher.relist()
        feed.expect(created)
        await feed.watcher.relist()
    assert [(event.obj, event.gone) for event in events] == [(replace(created, version=9), True)]


@on_loop
async def test_an_unreadable_object_is_reported_once_and_its_missed_deletion_is_delivered(tmp_path, caplog):
    events, notices, odd = [], [], {"spec": {"taints": [{"key": "a", "effect": "Unheard"}]}}
    script = [
        listing(1, thing("n", 1)),
        listing(2, thing("n", 2, **odd)),
        listing(3, thing("n", 3, **odd)),
        listing(4),
    ]
    async with talking(tmp_path, *script) as (_, client):
        feed, current = Feed(client, KINDS["Node"], Decoder(), events.append, notices.append, QUICK), []
        for _ in script:
            await feed.watcher.relist()
            current.append(feed.current)
    assert current == [True, False, False, True]
    assert [(event.obj.name, event.gone) for event in events] == [("n", False), ("n", True)]
    assert caplog.text.count("Node/n: spec.taints[0].effect") == len(notices) == 1
