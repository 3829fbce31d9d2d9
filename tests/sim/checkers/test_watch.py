"""The referee on queues, gangs, preemption and groups: a run that breaks each check beside a clean one."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, daemon_set, node
from tests.random_cluster import small_market
from tests.sim.checkers.test_admission import group
from tests.sim.checkers.test_referee import claim, gone, run, settle
from tests.sim.queueing import budget, grouped, job, member, pod_group, queue, task_groups, tree
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Plan
from tonnage.model.pods import Namespace, Owner
from tonnage.model.queues import NamespaceQuota, PlacementRule, RuleKind
from tonnage.model.taints import DISRUPTED
from tonnage.sim.checkers import Referee
from tonnage.sim.checkers.sight import SentBind

BASE = [tree(queue("a", 3)), node("n")]
SPARK = task_groups(driver=(1, 1), work=(2, 1))
P, Q = grouped("p"), grouped("q")
PAIR = [*BASE, pod_group(2), P, Q]
BIG = job("p", cpu=4)
V = job("v", on="n", labels={"app": "x"})
DAEMON = replace(daemon_set("logs").pod_on("n"), node_name="n")
INSTANCE = node("n", provider_id="azure://n")


def bound(pod):
    return replace(pod, node_name="n", ready=True)


def at_once(*steps):
    def step(referee, now):
        for each in steps:
            each(referee, now) if callable(each) else referee.observe(Event(each), now)

    return step


def evict(pod):
    def step(referee, now):
        referee.evicting(pod, now)
        referee.observe(gone(pod), now)

    return step


def crash(referee, now):
    referee.interrupted(now)


def end(referee, now):
    referee.finish(now, settled=False)


def driver_starts(*others, request=SPARK):
    driver = member("d", request, "driver")
    return run([*BASE, *others, driver], bound(driver), end)


def foreign(cpu):
    return job("f", cpu=cpu, on="n", scheduler_name="other")


def evicted_thrice(*between):
    return run([*BASE, V], evict(V), V, evict(V), *between, V, evict(V))


def renamed_thrice(kind):
    first, second, third = (replace(V, name=name, owner=Owner(kind, "web")) for name in "uvw")
    return run([*BASE, first], evict(first), second, evict(second), third, evict(third))


def buy(*keys):
    return claim(planned_pods=[f"default/{key}" for key in keys])


def plan_to_evict(victim):
    plan = Plan(holds=(Placement("default/p", "c", after=(victim,)),))
    return lambda referee, now: referee.planned(plan, now)


def refuse(pod, ago):
    bind = SentBind(pod, "n", 0, 0, frozenset(), BASE[0])
    return lambda referee, now: referee.refused(bind, now - ago)


def bind_knowing(most):
    """A pod of 4 cores is bound by a sender who takes its queue's max to be `most`."""
    sent = SentBind(BIG, "n", 1, 0, frozenset(), tree(queue("a", most)))
    return at_once(lambda referee, now: referee.sent(sent), bound(BIG))


def buy_knowing(most):
    return at_once(lambda referee, now: referee.claiming(tree(queue("a", most)), now), buy("p"))


def held_up(referee, now):
    referee.upset("create_claim", now, late=True)


def grow(target):
    return lambda referee, now: referee.group_grown(group(), target, now)


def shrink(**fields):
    return lambda referee, now: referee.group_shrunk(group(**fields), ["Azure://n"], now)


def lose(referee, now):
    referee.instances_lost(["Azure://n"])


CASES = {
    "a bind passes the max": (
        "1.0s: bind of default/p to n: root.a uses 1000 of 3000 cpu",
        lambda: run([*BASE, V, job("p", cpu=2.5)], bound(job("p", cpu=2.5))),
        lambda: run([*BASE, V, job("p", cpu=2.5)], tree(queue("a", 4)), bound(job("p", cpu=2.5))),
    ),
    "a node is bought over the max": (
        "1.0s: claim c is for default/q, which is not admitted",
        lambda: run([*BASE, job("p", cpu=2), job("q", cpu=2)], buy("p", "q"), end),
        lambda: run([*BASE, job("p", cpu=2), job("q", cpu=2)], buy("p"), end),
    ),
    "a bind passes even the older max that its sender knew": (
        "1.0s: bind of default/p to n: root.a uses 0 of 3000 cpu",
        lambda: run([*BASE, BIG], bind_knowing(3.5)),
        lambda: run([*BASE, BIG], bind_knowing(4)),
    ),
    "a node is bought over even the older max that its buyer knew": (
        "1.0s: claim c is for default/p, which is not admitted",
        lambda: run([*BASE, BIG], buy_knowing(3.5), end),
        lambda: run([*BASE, BIG], buy_knowing(4), end),
    ),
    "a crash is no excuse for a purchase, as a delay is": (
        "1.0s: claim c is for default/p, which is not admitted",
        lambda: run([*BASE, BIG], at_once(buy("p"), crash), end),
        lambda: run([*BASE, BIG], at_once(held_up, buy("p")), end),
    ),
    "a node is bought over the max just after a claim that was held up": (
        "1.0s: claim c is for default/p, which is not admitted",
        lambda: run([*BASE, BIG], at_once(held_up, replace(buy(), name="late"), buy("p")), end),
        lambda: run([*BASE, BIG], at_once(held_up, buy("p"), replace(buy(), name="next")), end),
    ),
    "a node is bought for quota that nobody gives up": (
        "1.0s: claim c is for default/p, which is not admitted",
        lambda: run([*BASE, V, job("p", cpu=3)], buy("p"), end),
        lambda: run([*BASE, V, job("p", cpu=3)], at_once(buy("p"), replace(V, deleted_at=31)), end),
    ),
    "a node is bought for more quota than its victims have": (
        "2.0s: claim c is for default/p, which is not admitted",
        lambda: run([*BASE, V, job("p", cpu=3.5)], plan_to_evict(V), buy("p"), end),
        lambda: run([*BASE, V, job("p", cpu=3)], plan_to_evict(V), buy("p"), end),
    ),
    "a gang starts without a member whose bind was refused long ago": (
        "2.0s: gang default/g started in part: default/q is not bound",
        lambda: run(PAIR, refuse(Q, ago=10), bound(P), end),
        lambda: run(PAIR, refuse(Q, ago=0), bound(P), end),
    ),
    "a gang's members are bound a second apart": (
        "1.0s: gang default/g started in part: default/q is not bound",
        lambda: run(PAIR, bound(P), bound(Q), end),
        lambda: run(PAIR, at_once(bound(P), bound(Q)), end),
    ),
    "a PodGroup starts before its pods exist": (
        "1.0s: gang default/g started in part: it lacks 1 member",
        lambda: run(PAIR[:-1], bound(P), end),
        lambda: run([*BASE, pod_group(1), P, Q], bound(P), end),
    ),
    "a driver starts with no room for its executors": (
        "1.0s: gang g started in part: there is no room for 2 work",
        lambda: driver_starts(foreign(1.5)),
        lambda: driver_starts(foreign(1.5), node("m", 1)),
    ),
    "a driver starts with no quota for its executors": (
        "1.0s: gang g started in part: there is no room",
        lambda: driver_starts(V),
        lambda: driver_starts(foreign(1)),
    ),
    "a Soft gang starts in part before its timeout": (
        "1.0s: gang g started in part",
        lambda: driver_starts(V, request=replace(SPARK, hard=False, timeout=2)),
        lambda: driver_starts(V, request=replace(SPARK, hard=False, timeout=1)),
    ),
    "a crash leaves a gang half bound for good": (
        "3.0s: gang default/g is still half bound",
        lambda: run(PAIR, at_once(bound(P), crash), foreign(3), settle),
        lambda: run(PAIR, at_once(bound(P), crash), bound(Q), settle),
    ),
    "a gang that was found half bound is not undone": (
        "1.0s: gang default/g is still half bound",
        lambda: run([*PAIR, bound(P), foreign(3)], settle),
        lambda: run([*PAIR, bound(P), foreign(3)], evict(bound(P)), P, settle),
    ),
    "preemption breaks a gang": (
        "1.0s: gang default/g is broken",
        lambda: run([*PAIR, bound(P), bound(Q)], evict(bound(P)), end),
        lambda: run([*PAIR, bound(P), bound(Q)], at_once(evict(bound(P)), evict(bound(Q))), end),
    ),
    "an eviction breaks a budget": (
        "1.0s: eviction of default/v: budget default/x allows 0",
        lambda: run([*BASE, V, budget("x", min_available=1)], evict(V)),
        lambda: run([*BASE, V, budget("x", min_available=1)], gone(V)),
    ),
    "a daemon is preempted": (
        "1.0s: eviction of default/logs@n: it is a daemon",
        lambda: run([*BASE, DAEMON], evict(DAEMON)),
        lambda: run([node("n", taints=[DISRUPTED]), DAEMON], evict(DAEMON)),
    ),
    "a pod is preempted in a loop": (
        "5.0s: default/v is preempted in a loop",
        evicted_thrice,
        lambda: evicted_thrice(job("newcomer")),
    ),
    "a loop hides behind new names": (
        "5.0s: default/w is preempted in a loop",
        lambda: renamed_thrice("ReplicaSet"),
        lambda: renamed_thrice("Job"),
    ),
    "an admitted pod is left waiting": (
        "1.0s: pod default/p still waits",
        lambda: run([*BASE, job("p", cpu=3)], settle),
        lambda: run([*BASE, job("p", cpu=3.5), job("rejected", "b"), pod_group(2), P], settle),
    ),
    "a gang that fits is left waiting": (
        "1.0s: gang default/g still waits, though it fits whole",
        lambda: run([*PAIR, foreign(2)], settle),
        lambda: run([*PAIR, foreign(2.5)], settle),
    ),
    "a group passes its max": (
        "1.0s: group set would have 3",
        lambda: run([], grow(3)),
        lambda: run([], grow(2)),
    ),
    "a resize shrinks a group": (
        "1.0s: group set would shrink",
        lambda: run([], grow(0)),
        lambda: run([], grow(1)),
    ),
    "a group falls below its min": (
        "1.0s: group set would have 0",
        lambda: run([INSTANCE], shrink(min_size=1)),
        lambda: run([INSTANCE], shrink(), gone(INSTANCE)),
    ),
    "an instance goes before its node is drained": (
        "1.0s: the instance of node n was deleted under default/v",
        lambda: run([INSTANCE, V], shrink()),
        lambda: run([INSTANCE, V], gone(V), shrink()),
    ),
    "a Node goes while its instance stays": (
        "1.0s: node n was deleted",
        lambda: run([INSTANCE], gone(INSTANCE)),
        lambda: run([INSTANCE, V], lose, gone(INSTANCE)),
    ),
}


@pytest.mark.parametrize(("wording", "faulty", "clean"), CASES.values(), ids=list(CASES))
def test_a_check_fires_on_its_fault_and_not_beside_it(wording, faulty, clean):
    assert [violation[: len(wording)] for violation in faulty()] == [wording]
    assert clean() == []


def test_a_blind_controller_may_buy_for_any_pod_but_not_bind_it():
    referee = Referee(small_market(), blind=True)
    referee.seed([*BASE, greedy := job("p", cpu=4)])
    referee.observe(Event(buy("p")), 1)
    referee.finish(1, settled=False)
    assert referee.violations == []
    referee.observe(Event(bound(greedy)), 2)
    assert "root.a uses" in referee.violations[0]


def test_the_search_for_room_goes_back_on_a_bad_first_choice():
    request = task_groups(driver=(1, 1), big=(1, 3), small=(2, 2))
    assert driver_starts(tree(queue("a")), node("n", 5), node("o", 3), request=request) == []
    assert driver_starts(tree(queue("a")), node("n", 4.9), node("o", 3.1), request=request)


def test_an_elastic_pod_group_is_not_held_to_its_tasks_minima():
    pods = grouped("p", task="work"), grouped("q", task="work")

    def violations(least):
        seeded = [*BASE, pod_group(least, min_task_members={"ps": 1, "work": 2}), *pods]
        return run(seeded, at_once(*map(bound, pods)), end)

    assert violations(2) == []
    assert "gang" in violations(3)[0]


def test_another_schedulers_pod_is_no_gang_without_its_pod_group():
    other = grouped("p", scheduler_name="volcano")
    assert run([*BASE, other], bound(other), end) == []
    assert "gang" in run([*BASE, P], bound(P), end)[0]


def test_a_first_pod_that_is_deleted_before_anything_runs_decides_nothing():
    wrong, right = job("p", "absent", app_id="x", created_at=0), job("q", app_id="x", created_at=1)
    assert run([*BASE, wrong, right], gone(wrong), bound(right)) == []
    assert "rejected" in run([*BASE, wrong, right], bound(right))[0]


def test_a_queue_in_use_follows_the_quota_of_its_namespace():
    def quota(cores):
        return Namespace("default", quota=NamespaceQuota(max=amounts(cores, 0)))

    config, second = tree(rules=[PlacementRule(RuleKind.PROVIDED, create=True)]), job("q")
    seeded = [config, node("n"), job("p", on="n"), second]
    assert run([quota(1), *seeded], quota(2), bound(second)) == []
    assert "uses 1000 of 1000 cpu" in run([quota(2), *seeded], quota(1), bound(second))[0]
