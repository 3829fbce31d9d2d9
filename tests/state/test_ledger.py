"""Placement rules, applications and gangs, as the view derives them from pods."""

import itertools
import random

import pytest
from msgspec import structs

from tests.build import amounts, node, pod
from tests.sim.queueing import OPEN, job, member, queue, task_groups, tree
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Namespace, Phase, Submission
from tonnage.model.queues import (
    RECOVERY,
    Acl,
    Filter,
    Limit,
    NamespaceQuota,
    PlacementRule,
    RuleKind,
    Template,
)
from tonnage.state.queues.accounts import Account
from tonnage.state.view import View


def rule(kind, value="", create=False, parent=None, **only):
    return PlacementRule(RuleKind(kind), create, value, parent, Filter(**only))


def placed(config, subject, *others):
    application = View([config, subject, *others]).ledger.application(subject)
    return application.queue or application.rejection


def asking(name="", user="ann", groups=("dev",), **fields):
    return pod("p", namespace="shop", submission=Submission(queue=name, user=user, groups=groups), **fields)


QUEUES = queue("a"), queue("default"), queue("teams", is_parent=True), queue("teams.x")
PLACEMENTS = {
    "a short name goes under the root": ([rule("provided")], "A", "root.a"),
    "a full name is used whole": ([rule("provided", parent=rule("fixed", "teams"))], "root.a", "root.a"),
    "dots in a short name are no levels": ([rule("provided", create=True)], "teams.x", "root.teams_dot_x"),
    "a missing queue falls to the default": ([rule("provided")], "nope", "root.default"),
    "a parent takes nothing": ([rule("provided")], "teams", "root.default"),
    "the next rule is tried": ([rule("provided"), rule("fixed", "root.teams.x")], "", "root.teams.x"),
    "user under a parent rule": (
        [rule("user", create=True, parent=rule("fixed", "teams"))],
        "",
        "root.teams.ann",
    ),
    "namespace tag": ([rule("tag", "namespace", create=True)], "a", "root.shop"),
    "a name that only starts like the root": ([rule("fixed", "rootless", create=True)], "", "root.rootless"),
    "an allow filter by group": ([rule("fixed", "a", groups=frozenset({"dev"}))], "", "root.a"),
    "a deny filter by pattern": ([rule("fixed", "a", deny=True, user_pattern="^an+$")], "", "root.default"),
    "a deny filter with no lists": ([rule("fixed", "a", deny=True)], "", "root.default"),
}


@pytest.mark.parametrize(("rules", "asked", "want"), PLACEMENTS.values(), ids=list(PLACEMENTS))
def test_placement(rules, asked, want):
    assert placed(tree(*QUEUES, rules=rules), asking(asked)) == want


@pytest.mark.parametrize(
    ("rules", "asked", "words"),
    [
        ([rule("provided", create=True)], "no spaces", "is not a legal queue name"),
        ([rule("provided", create=True)], "root.@recovery@", "is not a legal queue name"),
        ([rule("provided", create=True)], "root" + ".x" * 51, "more than 50 levels below the root"),
        ([rule("provided", create=True)], "root.a.b", "under root.a, which is a leaf"),
        ([rule("user", create=True, parent=rule("fixed", "a"))], "", "yields root.a, which is a leaf"),
    ],
)
def test_rejected_at_once_though_there_is_a_default(rules, asked, words):
    assert words in placed(tree(*QUEUES, rules=rules), asking(asked))


def test_any_acl_on_the_path_admits():
    admins = queue("teams", is_parent=True, admin_acl=Acl(groups=frozenset({"ops"})))
    config = tree(admins, queue("teams.x", submit_acl=Acl(frozenset({"9ann"}))), acl=Acl())
    assert placed(config, asking("root.teams.x", user="9ann")) == "root.teams.x"
    assert placed(config, asking("root.teams.x", groups=("ops",))) == "root.teams.x"
    assert "no ACL of root.teams.x or above it admits user ann" in placed(config, asking("root.teams.x"))
    assert placed(config, asking("root.teams.x", node_name="n")) == RECOVERY


def test_a_dynamic_queue_follows_its_template_and_its_namespace_and_goes_when_empty():
    teams = queue("teams", is_parent=True, template=Template(max=amounts(4, 0), max_applications=2))
    config = tree(teams, rules=[rule("tag", "namespace", True, rule("tag", "namespace.parentqueue"))])
    space = Namespace("shop", quota=NamespaceQuota(parent_queue="root.teams"))
    view = View([config, space, asking()])
    assert view.ledger.limits[Account("root.teams.shop")] == {"cpu": 4000, "applications": 2}
    quota = structs.replace(space.quota, guaranteed=amounts(1, 0))
    view.apply(Event(structs.replace(space, quota=quota)))
    made = view.ledger.queue("root.teams.shop")
    assert (made.max, made.guaranteed, made.max_applications) == ({}, {"cpu": 1000}, 2)
    view.apply(Event(asking(), gone=True))
    assert (view.ledger.extra_queues, view.ledger.used, view.ledger.applications) == ({}, {}, {})


def test_a_removed_queue_drains_under_its_old_max():
    running, waiting = job("r", on="n", app_id="old"), job("w", app_id="new")
    view = View([tree(queue("a", most=2)), node("n"), running, waiting])
    view.apply(Event(tree(queue("b"))))
    assert view.ledger.application(running).queue == "root.a"
    assert view.ledger.limits[Account("root.a")] == {"cpu": 2000}
    assert "draining" in view.ledger.application(waiting).rejection


def test_pods_without_an_id_do_not_inherit_a_neighbours_queue():
    view = View([tree(queue("a"), queue("b")), job("p", "a"), job("q", "b"), job("r", "b")])
    assert sorted((each.queue, len(each.pods)) for each in view.ledger.applications.values()) == [
        ("root.a", 1),
        ("root.b", 2),
    ]


def test_only_the_pods_that_tonnage_binds_are_governed():
    theirs = job("p", scheduler_name="yunikorn")
    assert View([theirs], frozenset({"tonnage"})).ledger.application(theirs) is None
    assert View([theirs], frozenset({"yunikorn"})).ledger.application(theirs) is not None


def test_every_order_of_listing_rebuilds_the_same_gang():
    request = task_groups(driver=(1, 1), work=(3, 1))
    objects = [
        tree(queue("a"), queue("b")),
        node("n"),
        member("driver", request, "driver", on="n", created_at=1),
        member("early", None, into="b", on="n", created_at=2),
        member("late", None, into="b", created_at=3),
    ]
    for order in itertools.permutations(objects):
        view = View()
        for obj in order:
            view.apply(Event(obj))
        (application,) = view.ledger.applications.values()
        gang = application.gang
        assert (application.queue, gang.started, gang.open_places("work"), gang.absent("work")) == (
            "root.a",
            True,
            2,
            1,
        )


def with_stand_ins():
    view = View(
        [tree(queue("a")), node("n", 8), member("driver", task_groups(driver=(1, 1), work=(2, 2)), "driver")]
    )
    for stand_in in list(view.ledger.gang_of(view.pods["default/driver"]).new_stand_ins()):
        view.hold(Placement(stand_in.key, "n"))
    assert view.ledger.used[Account("root.a")]["cpu"] == 4000
    return view


def test_a_member_takes_over_its_stand_ins_room_unless_it_is_larger():
    view = with_stand_ins()
    view.apply(Event(member("fits", None, cpu=2)))
    view.apply(Event(member("larger", None, cpu=3)))
    assert list(view.holds) == ["default/fits"]
    assert view.ledger.used[Account("root.a")]["cpu"] == 2000


def test_stand_ins_go_with_the_last_pod_and_when_gangs_are_turned_off():
    for event in (Event(member("driver", None), gone=True), Event(tree(queue("a"), gangs=False))):
        view = with_stand_ins()
        view.apply(event)
        assert not view.holds
        assert not any(each.is_stand_in for each in view.pods.values())


@pytest.mark.parametrize(
    "key", ["default/stand-in:x:0:0", "a:b", "default/stand-in:{}:9:0", "other/stand-in:{}:1:7"]
)
def test_a_claim_cannot_conjure_up_a_stand_in(key):
    view = View([node("n"), member("driver", task_groups(driver=(1, 1), work=(2, 2)), "driver")])
    view.hold(Placement(key.format(*view.ledger.gangs), "n"))
    assert not view.holds


@pytest.mark.parametrize("seed", range(20))
def test_the_books_equal_a_recount_after_any_events(seed):
    rng = random.Random(seed)
    limits = (Limit(users=("*",), resources=amounts(3, 0)),)
    configs = [tree(queue("a", most=n), queue("b", limits=limits), acl=OPEN) for n in (2, 5)]
    view = View([configs[0], node("n", 64)])
    for _ in range(150):
        name = f"p{rng.randrange(12)}"
        fresh = job(
            name, "ab"[len(name) % 2], app_id=rng.choice(["", "x"]), user=name, on=rng.choice(["", "n"])
        )
        match rng.randrange(6):
            case 0:
                view.apply(Event(rng.choice(configs)))
            case 1:
                view.apply(Event(fresh, gone=True))
            case 2:
                view.hold(Placement(fresh.key, "n"))
            case 3:
                view.apply(Event(structs.replace(fresh, phase=Phase.SUCCEEDED)))
            case _:
                view.apply(Event(fresh))
        ledger = view.snapshot().ledger
        seated = [ledger.application(each.pod) for each in view.fleet.census.residents.values()]
        for account, used in ledger.used.items():
            mine = [each for each in seated if account in each.accounts]
            assert (used.get("cpu", 0), used.get("applications", 0)) == (1000 * len(mine), len(set(mine)))


def books(view):
    ledger = view.ledger
    applications = {
        key: (each.queue, dict(each.pods), dict(each.used), dict(each.bound), each.running)
        for key, each in ledger.applications.items()
    }
    amounts_of = [{key: dict(each) for key, each in book.items()} for book in (ledger.used, ledger.bound)]
    return applications, amounts_of, dict(ledger.limits)


@pytest.mark.parametrize("seed", range(10))
def test_a_view_and_its_snapshot_each_keep_the_books_of_their_own_cluster(seed):
    rng, views = random.Random(seed), [View([node("n", 100)])]
    for _ in range(80):
        if rng.random() < 0.1:
            views = [*views[-2:], rng.choice(views).snapshot()]
        view, before = rng.choice(views), [books(each) for each in views]
        home, number = rng.choice("xy"), rng.randrange(6)
        submission = Submission(app_id=f"{home}{number % 3}")
        fresh = pod(f"p{number}", namespace=home, submission=submission, node_name=rng.choice(["", "n"]))
        quota = Namespace(name=home, quota=NamespaceQuota(max=amounts(rng.randint(1, 9), 0)))
        again = structs.replace(view.pods.get(fresh.key, fresh), ready=True)
        view.apply(rng.choice([Event(fresh), Event(again), Event(fresh, gone=True), Event(quota)]))
        assert books(view) == books(
            View([*view.nodes.values(), *view.namespaces.values(), *view.pods.values()])
        )
        assert all(books(each) == was for each, was in zip(views, before, strict=True) if each is not view)
