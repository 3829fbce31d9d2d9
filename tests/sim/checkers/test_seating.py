"""The checkers' own reading of placement rules and ACLs."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, pod
from tests.sim.queueing import OPEN, grouped, job, pod_group, queue, tree
from tonnage.model.pods import Namespace, Submission
from tonnage.model.queues import RECOVERY, Acl, Filter, NamespaceQuota, PlacementRule, RuleKind, Template
from tonnage.sim.checkers.world import World

PROVIDED, USER, TAG, FIXED = RuleKind
A, B, TEAMS = queue("a"), queue("b"), queue("teams", is_parent=True)
TO_B = PlacementRule(FIXED, value="root.b")
BY_USER = PlacementRule(USER, create=True)
ANN = job("p", user="Ann.Lee", groups=["dev"])


def asking(name):
    return pod("p", submission=Submission(queue=name))


def filtered(**fields):
    return tree(A, B, rules=[replace(TO_B, filter=Filter(**fields)), PlacementRule(PROVIDED)])


def under(parent):
    return tree(A, TEAMS, rules=[replace(BY_USER, parent=parent), PlacementRule(PROVIDED)])


CASES = {
    "no configuration: a queue for each namespace": ([job("p", namespace="etl")], "root.etl"),
    "a qualified name": ([tree(A), asking("root.A")], "root.a"),
    "a bare name": ([tree(A), asking("a")], "root.a"),
    "a missing queue": ([tree(A), asking("b")], ""),
    "a parent takes no pod": ([tree(TEAMS), asking("teams")], ""),
    "root.default takes what is left": ([tree(queue("default")), asking("b")], "root.default"),
    "an illegal name ends the search": ([tree(queue("default")), asking("a b")], ""),
    "dots in a user's name": ([tree(rules=[BY_USER]), ANN], "root.ann_dot_lee"),
    "under a parent rule": ([under(PlacementRule(FIXED, value="teams")), ANN], "root.teams.ann_dot_lee"),
    "a parent rule that yields nothing": ([under(PlacementRule(FIXED, value="x")), ANN], "root.a"),
    "a parent rule that yields a leaf": ([under(PlacementRule(FIXED, value="a")), ANN], ""),
    "a namespace's parent queue": (
        [
            under(PlacementRule(TAG, value="namespace.parentqueue")),
            Namespace("default", quota=NamespaceQuota(parent_queue="root.teams")),
            ANN,
        ],
        "root.teams.ann_dot_lee",
    ),
    "rootless is not qualified": (
        [tree(rules=[PlacementRule(FIXED, True, "rootless")]), ANN],
        "root.rootless",
    ),
    "a filter allows a group": ([filtered(groups=frozenset({"dev"})), ANN], "root.b"),
    "a filter denies a pattern": ([filtered(deny=True, user_pattern="^Ann"), ANN], "root.a"),
    "a filter that names nobody": ([filtered(names_nobody=True), ANN], "root.a"),
    "no ACL admits": ([tree(A, acl=Acl()), ANN], ""),
    "an admin ACL admits": (
        [tree(queue("a", admin_acl=Acl(groups=frozenset({"dev"}))), acl=Acl()), ANN],
        "root.a",
    ),
    "a denied rule gives way": (
        [tree(queue("a", submit_acl=OPEN), B, acl=Acl(), rules=[TO_B, PlacementRule(PROVIDED)]), ANN],
        "root.a",
    ),
    "a running pod is recovered": ([tree(), job("p", on="n")], RECOVERY),
    "the oldest pod decides": (
        [tree(A, B), job("q", "b", app_id="x", created_at=1), job("p", app_id="x", created_at=2)],
        "root.b",
    ),
    "a PodGroup's queue": (
        [tree(A, B), pod_group(1, queue="b"), pod("p", submission=replace(grouped("").submission, queue=""))],
        "root.b",
    ),
    "another scheduler's pod": ([tree(A), job("p", scheduler_name="other")], ""),
}


def leaf(world, subject):
    return next(iter(world.ledger.line(subject)), None)


@pytest.mark.parametrize(("objects", "want"), CASES.values(), ids=list(CASES))
def test_a_pod_is_seated(objects, want):
    found = leaf(World(objects), objects[-1])
    assert (found.path if found else "") == want


def test_a_dynamic_leaf_takes_the_template_unless_its_namespace_says_otherwise():
    teams = replace(TEAMS, template=Template(max=amounts(4, 0), max_applications=2))
    config, subject = tree(teams, rules=[PlacementRule(PROVIDED, True)]), job("p", "teams.x.y")
    assert leaf(World([config, subject]), subject).max == {"cpu": 4000}
    annotated = Namespace("default", quota=NamespaceQuota(guaranteed=amounts(1, 0)))
    found = leaf(World([config, annotated, subject]), subject)
    assert (found.max, found.guaranteed, found.max_applications) == ({}, {"cpu": 1000}, 2)


def test_a_removed_queue_drains_with_its_old_settings():
    running, later = job("p", on="n", app_id="x"), job("q", app_id="y")
    world = World([tree(queue("a", 3)), running, later])
    world.put(tree(rules=[PlacementRule(PROVIDED, True)]))
    assert (leaf(world, running), leaf(world, later)) == (queue("a", 3), None)
    world.remove(running)
    assert leaf(world, later).dynamic
