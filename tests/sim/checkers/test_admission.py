"""Checks of a plan on queues, gangs, evictions and groups: each planted fault beside a sound plan."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, daemon_set, node, pod
from tests.sim.checkers.test_plans import RED, TYPES, P, Q, case, launch
from tests.sim.queueing import budget, grouped, job, member, pod_group, queue, task_groups, tree
from tonnage.model.groups import GroupInstance, NodeGroup
from tonnage.model.plan import (
    BROKEN_GANG,
    GUARANTEE,
    OVER_MAX,
    PRIORITY,
    Eviction,
    Placement,
    Reason,
    Removal,
    Wait,
)
from tonnage.model.pods import STAND_IN, Phase
from tonnage.model.queues import Acl, Limit, Preemption
from tonnage.sim.checkers import check_plan
from tonnage.sim.checkers.groups import SCALE_DOWN_DISABLED

A, V = tree(queue("a")), "default/v"
PAIR = task_groups(work=(2, 1))
ABSENT = member(f"{STAND_IN}0", PAIR)


def waiting(*keys):
    return [Wait(key, Reason.GANG_NO_ROOM, "no room") for key in keys]


def binding(config, *objects, **fields):
    """Binds pod p."""
    return case([config, node("n"), *objects, job("p", **fields)], binds=[(P, "n")])


def limited(*limits, **fields):
    """Ann of group dev has a core in use, and pod p asks for another."""
    ann = job("r", on="n", app_id="r", user="ann", groups=["dev"])
    return binding(tree(queue("a", limits=limits)), ann, **fields)


def one_core(**names):
    return Limit(resources=amounts(1, 0), **names)


def ganged(*objects, launches=(), **fields):
    return case([A, node("n"), node("cold", ready=False), *objects], *launches, **fields)


def with_stand_in(where):
    objects, market, plan = ganged(member("p", PAIR), binds=[(P, "n")], stand_ins=[ABSENT])
    return objects, market, replace(plan, holds=(Placement(ABSENT.key, where),))


def preempting(
    a=None, b=None, *, asker=None, victim=None, others=(), reason=GUARANTEE, config=None, **fields
):
    """On a full node, p of root.a evicts v of root.b."""
    asker, victim = asker or job("p", cpu=2), victim or job("v", "b", 2, on="n")
    config = tree(a or queue("a", guaranteed=2), b or queue("b", guaranteed=2), **(config or {}))
    objects = [config, node("n"), asker, victim, *(others or [job("w", "b", 2, on="n")])]
    objects, market, plan = case(objects, holds=[(P, "n")], evictions=[Eviction(V, "n", reason, P)])
    return objects, market, replace(plan, **{"holds": (Placement(P, "n", after=(victim,)),), **fields})


def by_priority(priority=1, a=None, **fields):
    asker, victim = job("p", cpu=2, priority=priority, **fields), job("v", cpu=2, on="n", **fields)
    return preempting(a, asker=asker, victim=victim, reason=PRIORITY)


def guarded(**fields):
    victim, other = (job(name, "b", 2, on="n", labels={"app": "x"}) for name in "vw")
    return preempting(victim=victim, others=[other, budget("x", **fields)])


def against_gang(size):
    victim, other = (grouped(name, into="b", cpu=2, on="n") for name in "vw")
    return preempting(victim=victim, others=[other, pod_group(size)])


def for_doomed_gang():
    others = [job("w", "b", 2, on="n"), node("m"), pod_group(2), grouped("r", on="m")]
    evictions = (Eviction(V, "n", GUARANTEE, P), Eviction("default/r", "m", BROKEN_GANG))
    return preempting(asker=grouped("p", cpu=2), others=others, evictions=evictions)


def evicting(reason, *objects):
    return case([node("n"), *objects], evictions=[Eviction(V, "n", reason)])


def group(**fields):
    instances = (GroupInstance(provider_id="AZURE://N"),)
    usual = {"min_size": 0, "max_size": 2, "target": 1, "template": TYPES["D4"], "instances": instances}
    return NodeGroup(name="set", **{**usual, **fields})


def growing(size="D4", **fields):
    bought = launch(P, size=size)
    return case([pod("p"), group(**fields)], replace(bought, claim=replace(bought.claim, group="set")))


def shrinking(*objects, annotations=None, evictions=(), **fields):
    ours = node("n", provider_id="azure://n", annotations=annotations or {})
    return case([ours, group(**fields), *objects], removals=[Removal("n", "Unneeded")], evictions=evictions)


LAWFUL = preempting()
ANN_ONLY = tree(queue("a"), acl=Acl(frozenset({"ann"})))
FOUNDER = job("r", on="n", app_id="x", user="ann", namespace="other", created_at=-1)
MEMBERS = [member("p", PAIR), member("q", PAIR)]

CASES = {
    "a rejected pod is bound": ("is rejected", binding(A, into="b"), binding(A)),
    "a bind passes the max": (
        "root.a uses 1000 of 2000 cpu",
        binding(tree(queue("a", 2)), job("r", on="n", deleted_at=1), cpu=1.5),
        binding(tree(queue("a", 2)), job("r", on="n", phase=Phase.SUCCEEDED), cpu=1.5),
    ),
    "a bind passes a parent's count of pods": (
        "root.t uses 1 of 1 pods",
        binding(
            tree(queue("t", max={"pods": 1}, is_parent=True), queue("t.a")),
            job("r", "t.a", on="n"),
            into="t.a",
        ),
        binding(
            tree(queue("t", max={"pods": 2}, is_parent=True), queue("t.a")),
            job("r", "t.a", on="n"),
            into="t.a",
        ),
    ),
    "a node is bought over the max": (
        "hold of default/q to new: root.a uses",
        case([tree(queue("a", 1)), job("p"), job("q")], launch(P, Q)),
        case([tree(queue("a", 1)), job("p"), job("q")], launch(P), waiting=waiting(Q)),
    ),
    "one application too many": (
        "already runs 1 of 1",
        binding(tree(queue("a", max_applications=1)), job("r", on="n", app_id="x"), app_id="y"),
        binding(tree(queue("a", max_applications=1)), job("r", on="n", app_id="x"), app_id="x"),
    ),
    "a user passes the limit that each has": (
        "user ann in root.a uses",
        limited(one_core(users=("*",)), user="ann"),
        limited(one_core(users=("*",)), user="bob"),
    ),
    "a user runs too many applications": (
        "user ann in root.a already runs",
        limited(Limit(users=("ann",), applications=1), user="ann"),
        limited(Limit(users=("ann",), applications=2), one_core(users=("*",)), user="ann"),
    ),
    "a group passes its limit": (
        "group dev in root.a uses",
        limited(one_core(groups=("dev", "*")), user="bob", groups=["dev"]),
        limited(one_core(groups=("dev", "*")), user="bob", groups=["ops"]),
    ),
    "a stranger rides on an application's id": (
        "may not submit",
        binding(ANN_ONLY, FOUNDER, app_id="x", user="eve"),
        binding(ANN_ONLY, FOUNDER, app_id="x", user="ann"),
    ),
    "half a gang is bound": (
        "gang g is placed in part: it lacks 1 work",
        ganged(*MEMBERS, binds=[(P, "n")], waiting=waiting(Q)),
        ganged(*MEMBERS, binds=[(P, "n"), (Q, "n")]),
    ),
    "half a gang is bought": (
        "placed in part",
        ganged(member("p", PAIR), launches=[launch(P)]),
        (
            *(made := ganged(member("p", PAIR), launches=[launch(P, stand_ins=[ABSENT.key])]))[:2],
            replace(made[2], stand_ins=(ABSENT,), holds=(*made[2].holds, Placement(ABSENT.key, "new"))),
        ),
    ),
    "a member is bound while another's node boots": (
        "before there is room for 1 work",
        ganged(*MEMBERS, binds=[(P, "n")], launches=[launch(Q)]),
        ganged(*MEMBERS, holds=[(P, "n")], launches=[launch(Q)]),
    ),
    "a member is left behind": (
        "bound without default/q",
        ganged(*MEMBERS, binds=[(P, "n")], holds=[(Q, "n")]),
        with_stand_in("n"),
    ),
    "a stand-in's node is not Ready": ("before there is room", with_stand_in("cold"), with_stand_in("n")),
    "a stand-in holds nothing": ("has 0 holds", ganged(stand_ins=[ABSENT]), with_stand_in("n")),
    "a PodGroup starts short of members": (
        "lacks 1 member",
        ganged(pod_group(2), grouped("p"), grouped("r", phase=Phase.FAILED), binds=[(P, "n")]),
        ganged(pod_group(2), grouped("p"), grouped("r", phase=Phase.SUCCEEDED), binds=[(P, "n")]),
    ),
    "a PodGroup starts short of resources": (
        "minResources",
        ganged(pod_group(1, min_resources=amounts(2, 0)), grouped("p"), binds=[(P, "n")]),
        ganged(pod_group(1, min_resources=amounts(1, 0)), grouped("p"), binds=[(P, "n")]),
    ),
    "a victim twice": ("2 times", preempting(evictions=LAWFUL[2].evictions * 2), LAWFUL),
    "a victim from elsewhere": ("does not run on n", preempting(victim=job("v", "b", 2, on="m")), LAWFUL),
    "a daemon as victim": (
        "is a daemon",
        preempting(victim=replace(daemon_set("d", 2).pod_on("n"), name="v", node_name="n")),
        LAWFUL,
    ),
    "a victim that is leaving": (
        "leaving already",
        preempting(victim=job("v", "b", 2, on="n", deleted_at=1)),
        preempting(victim=job("v", "b", 2, on="n", deleted_at=1), evictions=()),
    ),
    "an eviction for nobody": ("holds no room", preempting(holds=(), waiting=waiting(P)), LAWFUL),
    "an eviction for a gang that is evicted itself": ("is evicted too", for_doomed_gang(), LAWFUL),
    "a hold waits for a pod that stays": ("nothing evicts", preempting(evictions=()), LAWFUL),
    "the preemptor does not fit after all": ("Resources", preempting(asker=job("p", cpu=3)), LAWFUL),
    "a budget is overdrawn": (
        "budget default/x allows 0",
        guarded(min_available="51%"),
        guarded(max_unavailable=1),
    ),
    "a gang is broken": ("gang default/g is broken", against_gang(2), against_gang(1)),
    "the asker has no guarantee": ("has no guarantee", preempting(queue("a")), LAWFUL),
    "the asker passes its guarantee": ("over its guarantee", preempting(queue("a", guaranteed=1)), LAWFUL),
    "the victim falls below its guarantee": (
        "takes root.b below",
        preempting(b=queue("b", guaranteed=3)),
        preempting(b=queue("b")),
    ),
    "a guarantee within one queue": (
        "between two queues",
        preempting(victim=job("v", cpu=2, on="n")),
        LAWFUL,
    ),
    "the victim's queue has an offset": (
        "higher priority",
        preempting(b=queue("b", priority_offset=1)),
        preempting(queue("a", guaranteed=2, priority_offset=1), queue("b", priority_offset=1)),
    ),
    "a priority fence hides the victim's priority": (
        "higher priority",
        preempting(victim=job("v", "b", 2, on="n", priority=9)),
        preempting(b=queue("b", priority_fence=True), victim=job("v", "b", 2, on="n", priority=9)),
    ),
    "the asker reaches over its fence": (
        "outside the fence",
        preempting(queue("a", guaranteed=2, preemption=Preemption.FENCE)),
        preempting(b=queue("b", preemption=Preemption.FENCE)),
    ),
    "the victim's queue is immune": (
        "is disabled",
        preempting(b=queue("b", preemption=Preemption.DISABLED)),
        LAWFUL,
    ),
    "preemption is off": ("turned off", preempting(config={"preemption": False}), LAWFUL),
    "the asker never preempts": ("never preempts", by_priority(preempts=False), by_priority()),
    "equal priorities": ("not lower", by_priority(0), by_priority()),
    "an application preempts itself": (
        "same application",
        by_priority(app_id="x"),
        by_priority(app_id="x", generated_id=True),
    ),
    "a yunikorn pod has not opted in": (
        "not opted in",
        by_priority(scheduler_name="yunikorn"),
        by_priority(a=queue("a", priority_preemption=True), scheduler_name="yunikorn"),
    ),
    "a queue within its max loses a pod": (
        "within its max",
        evicting(OVER_MAX, tree(queue("a", 2), quota_preemption=True), job("v", cpu=2, on="n")),
        evicting(OVER_MAX, tree(queue("a", 1), quota_preemption=True), job("v", cpu=2, on="n")),
    ),
    "a whole gang is undone": (
        "not of a half-bound gang",
        evicting(BROKEN_GANG, pod_group(1), grouped("v", on="n")),
        evicting(BROKEN_GANG, pod_group(2), grouped("v", on="n")),
    ),
    "a drain with no removal": (
        "its node stays",
        evicting("ScaleDown", job("v", on="n")),
        shrinking(job("v", on="n"), evictions=[Eviction(V, "n", "ScaleDown")]),
    ),
    "a group passes its max": ("its max is 2", growing(target=2), growing()),
    "a missing group grows": ("is missing", growing(missing=True), growing()),
    "a stale group grows": ("is stale", growing(stale=True), growing()),
    "a launch is not its group's size": ("its price is 0.1", growing("D2"), growing()),
    "a launch lacks its group's taint": ("its taints should be", growing(taints=(RED,)), growing()),
    "a group shrinks below its min": ("its min is 1", shrinking(min_size=1), shrinking()),
    "a group's node goes under a pod": ("it holds default/v", shrinking(job("v", on="n")), shrinking()),
    "a group's node is protected": (
        "scale-down-disabled",
        shrinking(annotations={SCALE_DOWN_DISABLED: "true"}),
        shrinking(),
    ),
}


@pytest.mark.parametrize(("wording", "faulty", "sound"), CASES.values(), ids=list(CASES))
def test_a_check_fires_on_its_fault_and_not_beside_it(wording, faulty, sound):
    assert wording in "".join(check_plan(*faulty)[:1])
    assert check_plan(*sound) == []


def test_a_blind_plan_may_buy_for_any_pod_but_not_bind_it():
    assert check_plan(*CASES["a node is bought over the max"][1], blind=True) == []
    assert check_plan(*CASES["half a gang is bought"][1], blind=True) == []
    assert check_plan(*CASES["a bind passes the max"][1], blind=True)
    assert check_plan(*CASES["half a gang is bound"][1], blind=True)


def test_a_soft_gang_may_start_in_part_only_after_its_timeout():
    made = ganged(member("p", replace(PAIR, hard=False), created_at=100), binds=[(P, "n")])
    assert [bool(check_plan(*made, now=now)) for now in (None, 999, 1000)] == [True, True, False]
