"""Each of the referee's checks, with a run that breaks it beside the nearest clean run."""

import pytest
from msgspec.structs import replace

from tests.build import daemon_set, frozen, need, node, pod, pool, term
from tests.random_cluster import small_market
from tonnage.model.labels import DO_NOT_DISRUPT, INSTANCE_TYPE, NODE_POOL, ZONE
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Phase
from tonnage.model.pools import NodeBudget
from tonnage.model.taints import DISRUPTED
from tonnage.sim.checkers import Referee
from tonnage.sim.checkers.referee import MAX_VIOLATIONS

OURS = {NODE_POOL: "default"}


def claim(name="c", labels=None, **fields):
    labels = {**OURS, INSTANCE_TYPE: "D4", **(labels or {})}
    return NodeClaim(name=name, node_class="default", **frozen({"labels": labels, **fields}))


def ours(**fields):
    return node("n", labels=OURS, provider_id="id", **fields)


def gone(obj):
    return Event(obj, gone=True)


def create(name="c", size="D4", zone="eastus-1", pool="default"):
    return lambda referee, now: referee.vm_created(name, size, zone, "on-demand", pool, now)


def delete(name="c"):
    return lambda referee, now: referee.vm_deleted(name, now)


def settle(referee, now):
    referee.finish(now, settled=True)


def cut_short(referee, now):
    referee.finish(now, settled=False)


def run(seeded, *steps, quotas=None):
    """A step is an object's new state, an event, or a call. Steps are a second apart."""
    referee = Referee(small_market(quotas=quotas))
    referee.seed([pool(), *seeded])
    for now, step in enumerate(steps, start=1):
        if callable(step):
            step(referee, now)
        else:
            referee.observe(step if isinstance(step, Event) else Event(step), now)
    return referee.violations


def idle(**fields):
    return run([*MACHINE, pool(**fields)], settle)


P, P_BOUND = pod("p"), pod("p", node_name="n")
READY = claim(provider_id="id", initialized_at=0)
MACHINE = [READY, ours()]
BUSY = [*MACHINE, P_BOUND]
DAEMON = daemon_set("logs", 9).pod_on("n")
PROTECTED = ours(annotations={DO_NOT_DISRUPT: "true"})
TWO_NODES = pool(limits={"nodes": 2})
LONER = pod("q", labels={"app": "q"}, anti_affinity=[term("q")])
TWIN = replace(LONER, name="twin", node_name="n")

# What is wrong -> (the start of the only violation, a faulty run, the nearest clean run).
CASES = {
    "a bind overfills a node": (
        "2.0s: bind of default/p to n: Resources",
        lambda: run([ours(), P], pod("big", 4, node_name="n"), P_BOUND),
        lambda: run([ours(), P, pod("big", 4, node_name="n")], gone(pod("big")), P_BOUND, P_BOUND),
    ),
    "a bind joins a pod that it avoids": (
        "1.0s: bind of default/q to n: PodAntiAffinity",
        lambda: run([ours(), LONER, replace(TWIN, spec=P.spec)], replace(LONER, node_name="n")),
        lambda: run([ours(), LONER, TWIN], replace(TWIN, phase=Phase.FAILED), replace(LONER, node_name="n")),
    ),
    "a bind ignores the room that a daemon took unjudged": (
        "2.0s: bind of default/p to n: Resources",
        lambda: run([ours(), P], replace(DAEMON, node_name="n"), P_BOUND),
        lambda: run([ours(), P], P_BOUND, replace(DAEMON, node_name="n")),
    ),
    "a bind names no node": (
        "1.0s: bind of default/p to n: there is no such node",
        lambda: run([P], P_BOUND),
        lambda: run([P], ours(), P_BOUND),
    ),
    "a bind takes a deleted pod": (
        "1.0s: bind of default/p to n: the pod is finished or being deleted",
        lambda: run([ours(), replace(P, deleted_at=0)], P_BOUND),
        lambda: run([ours(), P], P_BOUND),
    ),
    "a pod is bound twice": (
        "1.0s: bind of default/p to m: it was already bound to n",
        lambda: run([*BUSY, node("m")], pod("p", node_name="m")),
        lambda: run([*BUSY, node("m")], pod("p", uid="2"), pod("p", uid="2", node_name="m")),
    ),
    "a VM has no claim": (
        "1.0s: VM c: it has no claim",
        lambda: run([], create()),
        lambda: run([claim()], create()),
    ),
    "a claim gets a second VM": (
        "3.0s: VM c: it is the second",
        lambda: run([claim()], create(), delete(), create()),
        lambda: run([claim()], create(), delete(), gone(claim()), claim(), create()),
    ),
    "a VM is in another pool than its claim": (
        "1.0s: VM c: it is in pool 'other'",
        lambda: run([claim(), pool("other")], create(pool="other")),
        lambda: run([claim(labels={NODE_POOL: "other"}), pool("other")], create(pool="other")),
    ),
    "a VM's pool is gone": (
        "2.0s: VM c: there is no pool",
        lambda: run([claim()], gone(pool()), create()),
        lambda: run([claim()], create(), gone(pool())),
    ),
    "a VM is not on sale": (
        "1.0s: VM c: on-demand D3 in eastus-1 is not on sale",
        lambda: run([claim()], create(size="D3")),
        lambda: run([claim()], create(size="D2")),
    ),
    "a VM is outside its pool's requirements": (
        "1.0s: VM c: it does not meet node.kubernetes.io/instance-type=D4 of pool default",
        lambda: run([claim(), pool("default", need(INSTANCE_TYPE, "In", "D4"))], create(size="D8")),
        lambda: run([claim(labels={"team": "a"}), pool("default", need("team", "Exists"))], create()),
    ),
    "a VM is outside its claim's requirements": (
        "1.0s: VM c: it does not meet topology.kubernetes.io/zone=eastus-2 of its claim",
        lambda: run([claim(requirements=[need(ZONE, "In", "eastus-2")])], create()),
        lambda: run([claim(requirements=[need(ZONE, "In", "eastus-2")])], create(zone="eastus-2")),
    ),
    "a VM passes its pool's limit, unless another is going": (
        "2.0s: VM e: the nodes limit",
        lambda: run([*MACHINE, TWO_NODES, claim("d"), claim("e")], create("d"), create("e")),
        lambda: run(
            [*MACHINE, TWO_NODES, claim("d"), claim("e")],
            create("d"),
            replace(READY, deleted_at=1),
            create("e"),
        ),
    ),
    "a VM passes its pool's limit with a node that has no claim": (
        "1.0s: VM c: the cpu limit",
        lambda: run([ours(), claim(), pool(limits={"cpu": 7999})], create()),
        lambda: run([ours(), claim(), pool(limits={"cpu": 8000})], create()),
    ),
    "a VM passes a quota, unless another has freed it": (
        "2.0s: VM e: the quota cores",
        lambda: run([*MACHINE, claim("d"), claim("e")], create("d"), create("e"), quotas={"cores": 4}),
        lambda: run(
            [*MACHINE, claim("d"), claim("e")], create("d"), delete(), create("e"), quotas={"cores": 4}
        ),
    ),
    "a VM is deleted under a pod": (
        "2.0s: VM c was deleted under default/p",
        lambda: run(BUSY, gone(READY), delete()),
        lambda: run(
            [*BUSY, replace(DAEMON, node_name="n")], replace(P_BOUND, phase=Phase.SUCCEEDED), delete()
        ),
    ),
    "a VM without a claim is deleted under a pod": (
        "1.0s: VM n was deleted under default/p",
        lambda: run([ours(), P_BOUND], delete("n")),
        lambda: run([ours()], delete("n")),
    ),
    "a Node goes before it is drained": (
        "2.0s: node n was deleted under default/p",
        lambda: run(BUSY, ours(deleted_at=1), gone(ours())),
        lambda: run(BUSY, ours(deleted_at=1), gone(P), gone(ours())),
    ),
    "a stranger's Node is deleted": (
        "1.0s: node n was deleted, but belongs to no pool",
        lambda: run([node("n")], gone(node("n"))),
        lambda: run([ours()], gone(pool()), gone(ours())),
    ),
    "a protected Node is deleted": (
        "1.0s: node n was deleted, but is marked do-not-disrupt",
        lambda: run([PROTECTED], replace(PROTECTED, deleted_at=1), gone(PROTECTED)),
        lambda: run([PROTECTED], ours(), gone(ours())),
    ),
    "a VM is left without a Node": (
        "3.0s: VM c has no Node",
        lambda: run([claim()], create(), gone(claim()), settle),
        lambda: run([claim(), P], create(), READY, ours(), P_BOUND, settle),
    ),
    "a claim is left starting": (
        "1.0s: claim c is stuck before initialization",
        lambda: run([claim()], settle),
        lambda: run([claim()], cut_short),
    ),
    "a claim is left in deletion": (
        "1.0s: claim c is stuck in deletion",
        lambda: run([claim(deleted_at=0)], settle),
        lambda: run([claim(deleted_at=0)], gone(claim()), settle),
    ),
    "a claim outlives its machine": (
        "3.0s: claim c is stuck without its Node",
        lambda: run(MACHINE, delete(), gone(ours()), settle),
        lambda: run(MACHINE, delete(), gone(ours()), gone(READY), settle),
    ),
    "a Node is left in deletion": (
        "1.0s: node n is stuck in deletion",
        lambda: run([ours(finalized=True, deleted_at=0)], settle),
        lambda: run([ours(finalized=True), P_BOUND], settle),
    ),
    "a disrupted taint is left": (
        "2.0s: node n still has the disrupted taint",
        lambda: run(BUSY, ours(taints=[DISRUPTED]), settle),
        lambda: run(BUSY, ours(taints=[DISRUPTED]), ours(), settle),
    ),
    "an empty node is kept, though not for ever": (
        "1.0s: node n is empty",
        idle,
        lambda: idle(consolidate_after=None),
    ),
    "an empty node is kept, though not in a static pool": (
        "1.0s: node n is empty",
        idle,
        lambda: idle(replicas=1),
    ),
    "an empty node is kept, though not protected": (
        "1.0s: node n is empty",
        idle,
        lambda: run([PROTECTED], settle),
    ),
    "an empty node is kept under a budget for another reason": (
        "1.0s: node n is empty",
        lambda: idle(budgets=[NodeBudget(nodes=0, reasons=("Drifted",))]),
        lambda: idle(budgets=[NodeBudget(nodes=0, schedule="0 9 * * *", duration=60)]),
    ),
    "an empty node is kept, though no broken node uses up the budget": (
        "1.0s: node n is empty",
        idle,
        lambda: run([*MACHINE, node("m", labels=OURS, ready=False)], settle),
    ),
    "a pod is left waiting beside room": (
        "1.0s: pod default/q still waits, though it fits on n",
        lambda: run([*BUSY, pod("q", 3)], settle),
        lambda: run([*BUSY, pod("q", 3.1)], settle),
    ),
}


@pytest.mark.parametrize(("wording", "faulty", "clean"), CASES.values(), ids=list(CASES))
def test_a_check_fires_on_its_fault_and_not_beside_it(wording, faulty, clean):
    assert [violation[: len(wording)] for violation in faulty()] == [wording]
    assert clean() == []


def test_a_flood_of_violations_is_cut_off_and_says_so():
    violations = run([], *(create(f"vm-{index}") for index in range(2 * MAX_VIOLATIONS)))
    assert len(violations) == MAX_VIOLATIONS
    assert violations[-1].endswith("(later ones are not listed)")
