"""The live dashboard in Chromium."""

import contextlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.build import pod
from tests.web.dashboard.browser import serving
from tests.web.dashboard.clusters import HOSTILE, NOW, Site, gang, market, priced, queues, size, troubled
from tonnage.control.runtime.journal import Kind
from tonnage.control.shadow import summary
from tonnage.model.groups import NodeGroup
from tonnage.model.plan import Reason
from tonnage.model.queues import Queue
from tonnage.web.access import TokenFile
from tonnage.web.dashboard.nodes import PAGE_SIZE
from tonnage.web.site import Role, Standing

SHADOW = summary.Summary(
    since=NOW - 7200,
    at=NOW,
    purchases=summary.Purchases(pods=40, ours=summary.Nodes(3, 4.5), real=summary.Nodes(5, 6.25)),
    binds=summary.Binds(would_bind=12, same_node=7),
    removals=summary.Removals(),
    spend=summary.Spend(seconds=7200, real_usd=20, ours_usd=17.5),
    doubt="the prices are not known",
)


@pytest.fixture
def show(visit):
    with contextlib.ExitStack() as servers:

        def show(site, **options):
            page = visit(servers.enter_context(serving(site.app())), **options)
            servers.callback(page.close)
            expect(page.locator(".colophon")).to_contain_text("Read-only")
            return page

        yield show


def refresh(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def names(page):
    return page.locator("#nodes tbody th")


def test_every_panel_shows_its_part_of_the_cluster(show):
    page = show(troubled())
    expect(page.locator(".figures .value")).to_have_text(["$2.50/h", "3", "25%", "8%", "7"])
    expect(page.locator("#nodes tbody tr").first.locator("> *")).to_have_text(
        ["dear", "Ready", "general", "large", "eastus-1", "75%", "25%", "–", "1", "2 h", "$2.000"]  # noqa: RUF001
    )
    etl = page.locator("#queues li", has_text="etl")
    expect(etl).to_contain_text("5 waiting1 podCPU3 cores2 guaranteed, max 3")
    bar, fill, mark = (etl.locator(part).bounding_box() for part in (".meter", ".fill", ".mark"))
    assert fill["width"] == bar["width"]
    assert (mark["x"] - bar["x"]) / bar["width"] == pytest.approx(2 / 3, abs=0.02)
    expect(page.locator("#waiting li")).to_contain_text(
        ["5 pods10 minroot.etl uses 3 of 3 coresFix: Raise its maximum", "Gang trainroom for 0 of 4"]
    )
    expect(page.locator("#supply li")).to_contain_text(
        ["did you mean work?", "95 of 100", "Spot in zone eastus-2"]
    )
    expect(page.locator("#decisions li")).to_contain_text(["BoughtdearPending pods: for 1 pod+$2.000/h"])
    page.get_by_role("button", name="Binds").press("Enter")
    expect(page.locator("#decisions li")).to_contain_text(["default/running"])


def test_an_empty_cluster_says_what_will_appear_and_then_shows_it(show):
    site = Site()
    page = show(site)
    expect(page.locator(".empty:visible strong")).to_have_text(
        [
            "No history yet",
            "No nodes",
            "No queue is in use",
            "Nothing is waiting",
            "No nodes",
            "No decisions yet",
            "Nothing is blocked",
        ]
    )
    site.add(priced("first", "large"))
    expect(names(page)).to_have_text(["first"])  # By its own timer.
    page.locator(".chart").press("End")
    expect(page.locator(".reading")).to_contain_text("$2.00/h")


def test_nodes_without_a_price_are_not_shown_as_free(show):
    page = show(Site(priced("n"), sizes=()))
    expect(page.locator(".figure").first).to_contain_text("no prices are known")
    expect(page.locator("#history .empty:visible")).to_contain_text("No prices are known")


def test_each_standing_is_named_with_its_reason(show):
    site = Site()
    page = show(site)
    expect(page.locator(".status")).to_have_text("Active")
    expect(page.get_by_role("alert")).to_be_hidden()
    for role in (Role.STANDBY, Role.PAUSED, Role.STALE):
        site.standing = Standing(role, f"because it is {role}")
        refresh(page)
        expect(page.locator(".status")).to_have_text(role.capitalize())
        expect(page.get_by_role("alert")).to_contain_text(f"Because it is {role}.")
    site.standing, site.source.shadow = Standing(Role.SHADOW), lambda: SHADOW
    refresh(page)
    expect(page.locator(".notice")).to_contain_text(["is a model", "The prices are not known"])
    expect(page.locator("#shadow .figure")).to_contain_text(
        ["2 h$17.50against $20.00", "not known now", "40 pods$4.50/hagainst $6.25/h"]
    )


def test_it_says_when_it_has_lost_the_server_and_recovers(visit):
    with serving(troubled().app()) as url:
        page = visit(url, expected="net::ERR_")
        expect(page.locator(".status")).to_have_text("Active")
    refresh(page)
    expect(page.locator(".status")).to_have_text("Disconnected")
    expect(page.get_by_role("alert")).to_contain_text(
        "Lost the server. It does not answer. What you see is from"
    )
    expect(names(page)).to_have_count(3)
    with serving(Site(priced("new")).app(), urlsplit(url).port):
        refresh(page)
        expect(names(page)).to_have_text(["new"])
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_browser_can_give_the_token_and_is_told_when_that_stops_working(visit, tmp_path):
    (token := tmp_path / "token").write_text("sesame")
    with serving(troubled().app(token=TokenFile(str(token)))) as url:
        page = visit(url, expected="401", http_credentials={"username": "me", "password": "sesame"})
        expect(names(page)).to_have_count(3)
        token.write_text("rotated")
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("It answered 401")


def test_five_thousand_nodes_are_searched_sorted_and_paged_from_the_keyboard(show, huge):
    page = show(huge)
    expect(names(page)).to_have_count(PAGE_SIZE)
    assert page.locator("*").count() < 3000
    page.get_by_role("button", name="Name").press("Enter")
    expect(names(page).first).to_have_text("node-0000")
    page.get_by_role("button", name="Next").press("Enter")
    expect(names(page).first).to_have_text(f"node-{PAGE_SIZE:04}")
    expect(page.get_by_role("button", name="Next")).to_be_focused()
    page.keyboard.type("/NODE-499 pool1")
    expect(names(page)).to_have_text(["node-4992", "node-4999"])
    page.keyboard.type("x")
    expect(page.locator("#nodes")).to_contain_text("No node matches")
    expect(page.get_by_label("Search nodes")).to_be_focused()


def test_names_from_the_cluster_stay_text(show):
    waiting = pod(HOSTILE, submission=gang(HOSTILE, 2, "root.etl"))
    group = NodeGroup(name=HOSTILE, min_size=0, max_size=1, missing=True)
    site = Site(
        queues(Queue(path="root.etl"), Queue(path=f"root.{HOSTILE}")),
        priced(HOSTILE, HOSTILE, HOSTILE),
        waiting,
        group,
    )
    site.hub.market = market(size(HOSTILE, 1, blocked=True), price_note=HOSTILE)
    site.explain([waiting], Reason.TAINT, HOSTILE, HOSTILE)
    site.hub.journal.record(Kind.BOUGHT, HOSTILE, HOSTILE, HOSTILE)
    site.standing, site.source.context = Standing(Role.PAUSED, HOSTILE), HOSTILE
    page = show(site)
    for part in (".subject", ".notices", "#sizes", "#queues", "#waiting", "#nodes", "#decisions", "#supply"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert page.locator("body img, body script").count() == 0


def test_it_follows_the_systems_theme_until_the_reader_chooses_and_fits_a_phone(show):
    page = show(troubled(), color_scheme="dark", viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("#nodes")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("#nodes")).to_have_css("background-color", "rgb(255, 255, 255)")
