"""The checks of availability, lost work and wasted purchases, each beside the nearest run that is clean."""

import pytest
from msgspec.structs import replace

from tests.build import node, pod, pods
from tests.kube.wire import table
from tests.random_cluster import small_market
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import DRIFTED, PREEMPTION, Condition, NodeClaim, NodeCondition
from tonnage.model.objects import Event
from tonnage.model.pods import DETACHED_FROM, Owner, Phase
from tonnage.model.taints import DISRUPTED
from tonnage.model.volumes import READ_WRITE_ONCE, VolumeClaim
from tonnage.sim.checkers import Referee
from tonnage.sim.checkers.availability import Sender
from tonnage.sim.checkers.purchases import Purchases

RUNNING = {"node_name": "old", "phase": Phase.RUNNING, "ready": True}
WEB = Owner("ReplicaSet", "web")
CLOSED = node("old", taints=(DISRUPTED,), provider_id="id")
CLAIM = NodeClaim(name="old", provider_id="id", created_at=0)
DRIFTING = replace(CLAIM, conditions=(Condition(DRIFTED, True),))
DISK = VolumeClaim(namespace="default", name="data", access_modes=(READ_WRITE_ONCE,))


def referee_of(*objects):
    referee = Referee(small_market())
    referee.seed(objects)
    return referee


def found(referee, words):
    return any(words in each for each in referee.violations)


@table(
    ("replicas", "unready", "around", "is_outage"),
    {
        "one of four": (4, 0, [], False),
        "two of seven": (7, 1, [], True),
        "two of eight": (8, 1, [], False),
        "eleven of forty": (40, 10, [], True),
        "a deleted node without a deadline": (4, 1, [replace(CLAIM, deleted_at=0)], True),
        "a user's deadline": (4, 1, [replace(CLAIM, deleted_at=0, termination_grace=600)], False),
        "a spot notice": (4, 1, [replace(CLOSED, conditions=(NodeCondition(PREEMPTION, True, 0),))], False),
        "a failed node": (4, 1, [replace(CLOSED, ready=False)], False),
        "a preemption": (4, 1, [replace(CLOSED, taints=())], False),
    },
)
def test_an_eviction_leaves_all_but_a_quarter_ready(replicas, unready, around, is_outage):
    web = pods("web", replicas, owner=WEB, **RUNNING)
    referee = referee_of(CLOSED, *around, *web[unready:], *(replace(p, ready=False) for p in web[:unready]))
    for each in web[:unready]:
        referee.evicting(each, 1)
    assert not found(referee, "out of Ready")
    referee.evicting(web[-1], 1)
    assert found(referee, "out of Ready") == is_outage


@pytest.mark.parametrize(("claim", "is_outage"), [(DRIFTING, False), (CLAIM, True)])
def test_replicas_on_one_disk_go_together_for_a_drift_and_not_to_save_money(claim, is_outage):
    first, second = pods("web", 2, owner=WEB, volume_claims=("data",), **RUNNING)
    referee = referee_of(CLOSED, claim, DISK, replace(first, ready=False), second)
    referee.evicting(second, 1)
    assert found(referee, "out of Ready") == is_outage


@pytest.mark.parametrize(
    ("known_until", "is_own", "is_outage"), [(2, False, True), (1, False, False), (1, True, True)]
)
def test_a_sender_answers_for_what_it_had_seen_or_done(known_until, is_own, is_outage):
    first, second = pods("web", 2, owner=Owner("StatefulSet", "web"), **RUNNING)
    referee = referee_of(CLOSED, first, second)
    referee.sender = Sender("this life" if is_own else "the last life")
    referee.evicting(first, 1)
    referee.observe(Event(replace(first, deleted_at=31)), 1)
    referee.sender = Sender("this life", known_until)
    referee.evicting(second, 2)
    assert found(referee, "out of Ready") == is_outage


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_detached_pod_stays_until_its_successor_is_ready_and_no_longer(is_ready):
    old = pod("old", owner=WEB, annotations=FrozenMap({DETACHED_FROM: "web"}), **RUNNING)
    referee = referee_of(CLOSED, old, pod("new", owner=WEB, **RUNNING | {"ready": is_ready}))
    referee.evicting(old, 1)
    referee.finish(2, settled=True)
    assert found(referee, "out of Ready") != is_ready
    assert found(referee, "left detached")


@pytest.mark.parametrize(
    ("jobs", "claim", "is_waste"), [(49, CLAIM, True), (51, CLAIM, False), (1, DRIFTING, False)]
)
def test_saving_money_wastes_at_most_a_fiftieth_of_the_batch_work(jobs, claim, is_waste):
    batch = pods("job", jobs, owner=Owner("Job", "job"), **RUNNING)
    referee = referee_of(CLOSED, claim, *batch)
    referee.evicting(batch[0], 100)
    referee.finish(100, settled=False)
    assert found(referee, "threw away") == is_waste


@pytest.mark.parametrize(("claim", "is_waste"), [(CLAIM, True), (DRIFTING, False)])
def test_saving_money_evicts_no_spark_driver(claim, is_waste):
    driver = pod("driver", labels={"spark-role": "driver"}, **RUNNING)
    referee = referee_of(CLOSED, claim, driver)
    referee.evicting(driver, 1)
    assert found(referee, "Spark driver") == is_waste


@table(
    ("wait", "used_every", "is_waste"),
    {
        "every quarter of an hour": (lambda tries: 900, 99, True),
        "ever more rarely": (lambda tries: min(60 * 2**tries, 6 * 3600), 99, False),
        "often, but some are used": (lambda tries: 900, 5, False),
    },
)
def test_a_purchase_that_is_never_used_is_repeated(wait, used_every, is_waste):
    purchases, now, faults = Purchases(), 0, []
    for tries in range(1, 41):
        purchases.bought("vm", ["default/web"], now := now + wait(tries))
        if tries % used_every == 0:
            purchases.used("vm")
        faults += purchases.deleted("vm")
    assert bool(faults) == is_waste
