"""`explain gang`, `explain queue` and `explain node`, and a plan for a changed pool."""

import json

import pytest

from tests.cli.manifests import CATALOG, NODE_CLASS, node, pod, pool

QUEUES = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - {name: etl, resources: {max: {vcore: 6}, guaranteed: {vcore: 2}}}
"""


def driver(name, executors):
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": executors, "minResource": {"cpu": "2"}},
    ]
    made = pod(name, schedulerName="yunikorn")
    made["metadata"] |= {
        "labels": {"spark-app-selector": name, "queue": "root.etl"},
        "annotations": {
            "yunikorn.apache.org/task-group-name": "driver",
            "yunikorn.apache.org/task-groups": json.dumps(groups),
        },
    }
    return made


@pytest.fixture
def spark(write):
    manifests = write(NODE_CLASS, pool(), driver("fits", 2), driver("huge", 3))
    return (
        "-f",
        manifests,
        "-f",
        write(QUEUES, name="queues.yaml"),
        "--catalog",
        write(CATALOG, name="sizes.csv"),
    )


def test_a_gang_that_is_bought_for_shows_the_members_that_are_to_come(tonnage, spark):
    answer = tonnage("explain", "gang", "fits", *spark, "-o", "json").json
    assert (answer["status"], sum(launch["standIns"] for launch in answer["launch"])) == ("launch", 2)
    assert answer["tasks"][1] == {"name": "executor", "minMember": 2, "bound": 0, "pending": 0, "absent": 2}


def test_a_gang_that_waits_says_why(tonnage, spark):
    assert (
        "root.etl may use 6 cores in all, and gang huge needs 7"
        in tonnage("explain", "gang", "huge", *spark).out
    )


def test_a_queue_shows_what_it_admits_and_what_it_does_not(tonnage, spark):
    answer = tonnage("explain", "queue", "ETL", *spark, "-o", "json").json
    amounts = [answer[key]["cpu"] for key in ("guaranteed", "max", "admitted", "notAdmitted")]
    assert (amounts, answer["reasons"]) == ([2000, 6000, 5000, 1000], {"QueueQuota": 1})
    assert "root.etl" in tonnage("explain", "queue", "root", *spark).out


@pytest.mark.parametrize(
    ("kind", "name", "nearest"), [("gang", "hugo", "huge"), ("queue", "etk", "root.etl")]
)
def test_a_misspelt_name_gets_the_nearest(tonnage, spark, kind, name, nearest):
    run = tonnage("explain", kind, name, *spark)
    assert (run.status, f"The nearest name is {nearest}" in run.err) == (2, True)


def running(write, cpu, *requirements, spec=None, **annotations):
    labels = {"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "Standard_D8s_v5"}
    labels["release"] = "1"
    web = pod("web", cpu, nodeName="big")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "u", "controller": True}
    web["metadata"] |= {"ownerReferences": [owner], "annotations": annotations}
    thrifty = pool("default", *requirements, disruption={"consolidateAfter": "0s"}, **(spec or {}))
    manifests = write(NODE_CLASS, thrifty, node("big", "7820m", labels), web)
    return "-f", manifests, "--catalog", write(CATALOG, name="sizes.csv")


def test_a_node_says_what_takes_its_place_or_why_it_stays(tonnage, write):
    goes = tonnage("explain", "node", "big", *running(write, "1"))
    assert "gives way to Standard_D2s_v5: $0.100/h in place of $0.400/h, for 1 eviction" in goes.out, goes.err
    protected = running(write, "1", **{"karpenter.sh/do-not-disrupt": "true"})
    answer = tonnage("explain", "node", "big", *protected, "-o", "json").json
    assert (answer["status"], answer["reason"]) == ("stay", "Protected")


@pytest.mark.parametrize(
    ("cpu", "status", "removed", "waiting"), [("1", 0, ["big"], []), ("6", 1, [], ["default/web"])]
)
def test_a_changed_pool_fails_the_plan_if_a_pod_would_not_fit(tonnage, write, cpu, status, removed, waiting):
    smaller = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["Standard_D4s_v5"]}
    run = tonnage("plan", *running(write, cpu, smaller), "--fail-on", "waiting", "-o", "json")
    plan = json.loads(run.out)
    assert run.status == status
    assert ([each["node"] for each in plan["remove"]], [each["pod"] for each in plan["waiting"]]) == (
        removed,
        waiting,
    )


@pytest.mark.parametrize(
    ("key", "value", "spec"),
    [
        ("release", "2", {"limits": {"cpu": "4"}}),
        ("node.kubernetes.io/instance-type", "Standard_D4s_v5", {"replicas": 1}),
    ],
)
def test_the_plan_fails_too_for_a_lowered_limit_and_for_a_static_pool(tonnage, write, key, value, spec):
    other = {"key": key, "operator": "In", "values": [value]}
    run = tonnage("plan", *running(write, "6", other, spec=spec), "--fail-on", "waiting", "-o", "json")
    plan = json.loads(run.out)
    assert (run.status, plan["remove"], [each["pod"] for each in plan["waiting"]]) == (1, [], ["default/web"])


def test_a_node_that_is_being_deleted_shows_the_pod_that_ends_with_it(tonnage, write):
    labels = {"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "Standard_D8s_v5"}
    going = node("big", "7820m", labels)
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    manifests = write(NODE_CLASS, pool(), going, pod("bare", nodeName="big"))
    plan = json.loads(tonnage("plan", "-f", manifests, "-o", "json").out)
    assert [each["pod"] for each in plan["evict"]] == ["default/bare"]
    assert "Pod/default/bare: it has no controller, and ends with node big." in plan["warnings"]
