import asyncio
from types import SimpleNamespace

from tests.build import node, pod
from tests.kube.scripted import on_loop, status, talking
from tests.kube.stage import running, until
from tonnage.control.runtime.config import Config
from tonnage.kube.writes.events import EventSender, Notice


def notice(message="no room"):
    return Notice.about(pod("web", namespace="shop"), "FailedScheduling", message, True)


@on_loop
async def test_a_repeat_is_dropped_but_another_message_is_not(tmp_path):
    async with talking(tmp_path) as (server, client):
        sender = EventSender(client)
        for message in ("a", "a", "a", "b"):
            sender.record(notice(message))
        async with running(sender.run()):
            await until(lambda: len(server.requests) >= 2)
    assert sorted(request.body["message"] for request in server.requests) == ["a", "b"]


@on_loop
async def test_a_later_repeat_raises_the_count_even_if_the_event_has_expired(tmp_path):
    async with talking(tmp_path, {}, {}, status(404), {}) as (server, client):
        sender = EventSender(client, quiet_s=0)
        async with running(sender.run()):
            for sent in (1, 2, 4):
                sender.record(notice())
                await until(lambda sent=sent: len(server.requests) == sent)
    sent = [(request.method, request.body["count"]) for request in server.requests]
    assert sent == [("POST", 1), ("PATCH", 2), ("PATCH", 3), ("POST", 3)]


def test_a_series_that_has_long_been_silent_is_forgotten(monkeypatch):
    sender = EventSender(None)
    for minute in range(100):
        monkeypatch.setattr(
            "tonnage.kube.writes.events.time",
            SimpleNamespace(monotonic=lambda at=60 * minute: at, time=float),
        )
        sender.record(notice(str(minute)))
    assert [each.message for each in sender._recent] == [str(minute) for minute in range(93, 100)]


@on_loop
async def test_a_flood_is_dropped_with_one_warning_and_old_events_are_forgotten(tmp_path, caplog):
    async with talking(tmp_path) as (server, client):
        sender = EventSender(client, capacity=2)
        for number in range(100):
            sender.record(notice(str(number)))
        assert (sender.dropped, caplog.text.count("being dropped")) == (98, 1)
        async with running(sender.run()):
            await until(lambda: len(server.requests) == 2)
            for message in ("99", "0"):
                sender.record(notice(message))
            await until(lambda: len(server.requests) == 4)


@on_loop
async def test_a_refused_event_does_not_stop_the_next(tmp_path):
    async with talking(tmp_path, status(403)) as (server, client):
        sender = EventSender(client)
        async with running(sender.run()):
            sender.record(notice())
            await until(lambda: sender.dropped)
            sender.record(Notice.about(node("n"), "Drained", "empty", False))
            await until(lambda: len(server.requests) == 2)
    assert [request.path.split("/")[4] for request in server.requests] == ["shop", "default"]


@on_loop
async def test_events_keep_up_with_a_long_burst_of_binds():
    class Slow:
        async def request(self, *args, **options):
            await asyncio.sleep(0)

    async def bind(worker):
        for number in range(50):
            await Slow().request()
            sender.record(notice(f"{worker} {number}"))

    sender = EventSender(Slow(), capacity=200)
    async with running(sender.run()):
        await asyncio.gather(*map(bind, range(Config().writes_in_flight)))
    assert sender.dropped == 0
