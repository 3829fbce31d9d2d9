"""What the server hands the page, and that it stays small and lets other tasks run."""

import asyncio
import contextlib

import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.build import pod, pods
from tests.web.dashboard.clusters import NOW, Site, gang, market, priced, queues, size, troubled
from tonnage.control.runtime.timeline import MOST_POINTS
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Reason, Wait
from tonnage.model.queues import Queue
from tonnage.state.view import View
from tonnage.web.dashboard.assets import assets
from tonnage.web.dashboard.bounds import ITEMS_PER_TURN
from tonnage.web.dashboard.nodes import PAGE_SIZE, SORT_KEYS, NodeQuery, page_of
from tonnage.web.dashboard.queues import MOST_QUEUES
from tonnage.web.dashboard.waiting import MOST_CAUSES


def get(site, *paths):
    async def fetch():
        async with TestClient(TestServer(site.app())) as client:
            answers = [await client.get(path) for path in paths]
            return [(answer.status, await answer.read()) for answer in answers]

    return asyncio.run(fetch())


def overview(site):
    return msgspec.json.decode(get(site, "/api/overview")[0][1])


def test_the_answers_for_a_huge_cluster_are_small_and_say_what_they_leave_out(huge):
    overview(huge)
    huge.now += 30 * 86400
    (_, whole), (_, page) = get(huge, "/api/overview", "/api/nodes")
    assert (len(whole) < 100_000, len(page) < 6000) == (True, True)
    shown = msgspec.json.decode(whole)
    fleet, waiting, tree = (shown["survey"][part] for part in ("fleet", "waiting", "queues"))
    assert (fleet["nodes"], fleet["usdPerHour"], fleet["cpu"]["used"]) == (5000, 12750, 12_500_000)
    assert (waiting["pods"], len(waiting["causes"]), waiting["more"]) == (
        5000,
        MOST_CAUSES,
        900 - MOST_CAUSES,
    )
    assert (tree["rows"][0]["waiting"], len(tree["rows"]), tree["more"]) == (
        5000,
        MOST_QUEUES,
        1001 - MOST_QUEUES,
    )
    assert all(row["waiting"] for row in tree["rows"])
    assert len(shown["series"]["points"]) == MOST_POINTS


def test_many_readers_share_one_look_which_lets_other_tasks_run(huge, monkeypatch):
    turns = [0]

    def counted(method):
        def call(*args):
            turns[-1] += 1
            return method(*args)

        return call

    async def look():
        readers = asyncio.gather(*(huge.dashboard.look() for _ in range(20)))
        while not readers.done():
            turns.append(0)
            await asyncio.sleep(0)

    monkeypatch.setattr(View, "machine", counted(View.machine))
    monkeypatch.setattr(huge.hub.view.ledger, "application", counted(huge.hub.view.ledger.application))
    huge.add()
    asyncio.run(look())
    assert (sum(turns), max(turns)) == (5000 + 5000, ITEMS_PER_TURN)


@pytest.mark.parametrize("sort", SORT_KEYS)
def test_paging_shows_every_node_once(sort):
    site = Site(
        *(priced(f"n{number}", "large" if number % 3 else "small") for number in range(2 * PAGE_SIZE + 1))
    )
    _, nodes = asyncio.run(site.dashboard.look())
    pages = [page_of(nodes, NodeQuery(sort=sort, page=page)) for page in (0, 2, 99)]
    assert [page.page for page in pages] == [1, 2, 3]
    assert sorted(node.name for page in pages for node in page.nodes) == sorted(site.hub.view.nodes)


def test_nodes_pods_and_gangs_may_go_during_a_look():
    objects = [*(priced(f"n{n}") for n in range(600)), *pods("p", 600, submission=gang("g", 700, "root.ml"))]
    site = Site(queues(Queue(path="root.ml")), *objects)

    async def look():
        looking = asyncio.create_task(site.dashboard.look())
        while not looking.done():
            for _ in range(50):
                with contextlib.suppress(IndexError):
                    site.hub.deliver(Event(objects.pop(), gone=True))
                    site.hub.deliver(Event(objects.pop(0), gone=True))
            await asyncio.sleep(0)
        return looking.result()[0]

    found = asyncio.run(look())
    assert 0 < found.fleet.nodes < 600
    assert found.waiting.pods < 600


def test_a_reason_that_no_longer_holds_is_not_shown():
    held, bound, fresh = pod("held", 1), pod("bound", 2), pod("fresh", 3)
    site = Site(priced("n"), held, bound, fresh)
    site.explain([held, bound], Reason.RESOURCES, "no room")
    site.hub.hold(Placement(held.key, "n"))
    site.hub.view.assume(Placement(bound.key, "n"))
    waiting = overview(site)["survey"]["waiting"]
    causes = {cause["reason"]: cause["examples"] for cause in waiting["causes"]}
    assert (causes, waiting["blocked"]) == ({"NodeStarting": [held.key], "NoReasonYet": [fresh.key]}, 0)


def test_a_gang_is_listed_once_and_its_absent_members_are_not_counted_as_pods():
    site = troubled()
    (application,) = site.hub.view.ledger.gangs.values()
    stand_ins = application.gang.new_stand_ins()
    site.hub.journal.stand_in_waits = tuple(
        Wait(each.key, Reason.GANG_NO_ROOM, "no room") for each in stand_ins
    )
    waiting = overview(site)["survey"]["waiting"]
    assert [cause["gang"] for cause in waiting["causes"]] == [
        None,
        {"name": "train", "needed": 4, "placed": 0},
    ]
    assert (waiting["pods"], waiting["gangs"]) == (7, 1)


def test_history_begins_again_when_prices_arrive_so_that_no_node_looks_free():
    site = Site(priced("n"), sizes=())
    for sizes in ((), (), [size("small", 0.25)], [size("small", 0.25)]):
        site.hub.market, site.now = market(*sizes), site.now + 10
        series = overview(site)["series"]
    assert (series["start"], series["points"]) == (NOW + 32, [[0.25, 1, 0]] * 2)


@pytest.mark.parametrize("query", ["sort=colour", "order=up", "page=-1", "page=two", f"search={'a' * 201}"])
def test_a_bad_query_is_refused_by_name(query):
    ((status, body),) = get(Site(), f"/api/nodes?{query}")
    assert (status, body.decode().split()[0]) == (400, query.partition("=")[0])


def test_only_the_shipped_files_are_served():
    answers = get(Site(), "/static/live.js", "/static/none.js", "/static/..%2Froutes.py")
    assert [status for status, _ in answers] == [200, 404, 404]


def test_no_script_turns_text_into_markup():
    sinks = ("innerHTML", "outerHTML", "insertAdjacentHTML", "document.write", "DOMParser", "eval(")
    assert [(name, sink) for name, text in assets().items() for sink in sinks if sink in text] == []
