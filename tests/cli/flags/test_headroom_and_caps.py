"""The disruption flags, CapacityBuffers in files, and what a plan says that it saves."""

import json

import pytest

from tests.cli.running import run
from tonnage.cli.flags.disruption import DisruptionFlags, read_gates
from tonnage.decide.settings import Settings
from tonnage.model.disruption import Caps, DisruptionPolicy

TEMPLATE = {
    "metadata": {"labels": {"app": "web"}},
    "spec": {"containers": [{"name": "a", "image": "a", "resources": {"requests": {"cpu": 1}}}]},
}
WEB = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}}
SHAPE = {"podTemplateRef": {"name": "shape"}}
CATALOG = """name,family,vcpus,memory_mib,gpus,arch,usd_per_hour
Standard_D4s_v5,standardDSv5Family,4,16384,0,amd64,0.2
"""


def obj(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def buffered(**spec):
    web = {"replicas": 9, "selector": {"matchLabels": {"app": "web"}}, "template": TEMPLATE}
    return [
        obj("apps/v1", "Deployment", "web", spec=web),
        obj("v1", "PodTemplate", "shape", template=TEMPLATE),
        obj("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", spec=spec),
    ]


@pytest.fixture
def tonnage(capsys, tmp_path):
    def command(name, objects, *flags):
        (tmp_path / "in.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        (tmp_path / "sizes.csv").write_text(CATALOG)
        return run(capsys, name, "-f", tmp_path / "in.json", "--catalog", tmp_path / "sizes.csv", *flags)

    return command


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        (SHAPE | {"replicas": 3}, 3),
        (SHAPE | {"limits": {"cpu": "4500m", "memory": "1Mi"}}, 4),
        (WEB | {"percentage": 20}, 2),
        (WEB | {"percentage": 20, "replicas": 5}, 5),
        (WEB | {"percentage": 200, "replicas": 1, "limits": {"cpu": 6}}, 6),
        (WEB | {"percentage": 0}, 0),
    ],
)
def test_a_buffer_comes_to_the_larger_count_within_its_limits(tonnage, spec, wanted):
    plan = tonnage("plan", buffered(**spec), "-o", "json").json
    (headroom,) = plan["headroom"]
    assert (headroom["podsWanted"], headroom["podsPlaced"]) == (wanted, wanted)
    assert plan["pendingUsdPerHour"] == pytest.approx(0.6)
    assert plan["launchUsdPerHour"] == pytest.approx(0.6 + headroom["usdPerHour"])
    assert headroom["usdPerHour"] == pytest.approx(0.2 * -(-wanted // 3))
    assert sum(len(launch["pods"]) for launch in plan["launch"]) == 9


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"podTemplateRef": {"name": "x"}, "replicas": 1}, "PodTemplateNotFound", "default/x does not exist"),
        (
            {"scalableRef": {"kind": "Job", "name": "x"}, "replicas": 1},
            "ScalableRefNotFound",
            "Job/default/x",
        ),
        ({"scalableRef": {"kind": "Rollout", "name": "x"}, "replicas": 1}, "ResolutionFailed", "is none of"),
        (SHAPE | {"limits": {"memory": "1Gi"}}, "ResolutionFailed", "names nothing that the pod requests"),
        (SHAPE | {"replicas": 10**9}, "ResolutionFailed", "above the limit of 10,000"),
        (SHAPE | {"replicas": 1, "provisioningStrategy": "standby"}, "UnsupportedStrategy", "is not served"),
    ],
)
def test_a_buffer_that_cannot_be_served_says_why(tonnage, spec, reason, words):
    plan = tonnage("plan", buffered(**spec), "-o", "json").json
    assert (plan["headroom"][0]["reason"], plan["headroom"][0]["podsWanted"]) == (reason, 0)
    assert any(words in warning for warning in plan["warnings"])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (WEB | SHAPE | {"replicas": 1}, "needs one of podTemplateRef and scalableRef"),
        (SHAPE, "does not say how many"),
        (SHAPE | {"replicas": -1}, "spec.replicas"),
        (SHAPE | {"limits": {"cpu": "lots"}}, "spec.limits"),
    ],
)
def test_an_invalid_buffer_is_refused(tonnage, spec, words):
    status, _, err = tonnage("check", buffered(**spec))
    assert (status, words in err, "CapacityBuffer/default/spare" in err) == (2, True, True)


def test_plan_and_simulate_show_the_price_of_headroom(tonnage):
    objects = buffered(**SHAPE, replicas=3)
    assert "Headroom: $0.200/h, $146.00 a month" in tonnage("plan", objects).out
    outcome = tonnage("simulate", objects, "--for", "10h", "-o", "json").json
    assert outcome["headroomUsd"] == pytest.approx(2, abs=0.01)
    assert (outcome["headroom"][0]["podsReady"], outcome["nodesLaunched"]) == (3, 4)


def test_caps_reach_plan_and_simulate(tonnage):
    objects = buffered(**SHAPE, replicas=0)
    assert len(tonnage("plan", objects, "--max-nodes", 2, "-o", "json").json["waiting"]) == 3
    assert tonnage("simulate", objects, "--max-usd-per-hour", 0.25, "-o", "json").json["nodesLaunched"] == 1


def test_a_plan_shows_what_its_moves_and_removals_save(tonnage):
    class_ref = {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"}
    pool = {"template": {"spec": {"nodeClassRef": class_ref, "requirements": []}}}
    pool["disruption"] = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    objects = [obj("karpenter.sh/v1", "NodePool", "default", spec=pool)]
    old = {"creationTimestamp": "2026-01-01T00:00:00Z"}
    labels = {"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "Standard_D4s_v5"}
    labels |= {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "eastus-1"}
    room = {"cpu": 4, "memory": "16Gi", "pods": 110}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    for name in "abc":
        objects.append(
            obj("v1", "Node", name, status=status) | {"metadata": {"name": name, "labels": labels, **old}}
        )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    for name in "ab":
        running = obj(
            "v1", "Pod", name, spec=TEMPLATE["spec"] | {"nodeName": name}, status={"phase": "Running"}
        )
        objects.append(running | {"metadata": {"name": name, "ownerReferences": [owner], **old}})
    now = "--now", "2026-01-02T00:00:00Z"

    plan = tonnage("plan", objects, *now, "-o", "json").json
    assert plan["savingUsdPerHour"] == 0.4
    kept = tonnage("plan", objects + buffered(**SHAPE, replicas=5)[1:], *now, "-o", "json").json
    assert (kept["savingUsdPerHour"], kept["headroom"][0]["podsReady"]) == (0.2, 5)
    assert kept["remove"][0]["node"] not in kept["headroom"][0]["nodes"]
    assert {move["reason"]: len(move["evict"]) for move in plan["moves"]} == {"Underutilized": 1, "Empty": 0}
    assert (
        "Saving: $0.400/h, $292.00 a month; 2 nodes out, 0 in, 1 eviction"
        in tonnage("plan", objects, *now).out
    )
    assert tonnage("plan", objects, *now, "--eviction-cost", 5, "-o", "json").json["savingUsdPerHour"] == 0.2
    assert (
        len(tonnage("plan", objects, *now, "--max-deletions-per-hour", 1, "-o", "json").json["remove"]) == 1
    )


def test_each_flag_sets_its_field():
    assert DisruptionFlags().applied(Settings()) == Settings()
    times = {"payback": "1d", "overlap": "1m", "min_node_age": "0s", "spot_return_every": "1h"}
    caps = {
        "max_nodes": "0",
        "max_usd_per_hour": "2.5",
        "max_deletions_per_hour": "3",
        "max_spot_share": "25%",
    }
    flags = DisruptionFlags(**times, **caps, eviction_cost=".5", workload_evictions="2", repair=False)
    seconds = {"payback": 86400, "overlap": 60, "min_node_age": 0, "spot_return_every": 3600}
    assert flags.applied(Settings()) == Settings(
        disruption=DisruptionPolicy(**seconds, eviction_usd=0.5, workload_evictions=2, repair=False),
        caps=Caps(nodes=0, usd_per_hour=2.5, deletions_per_hour=3, spot_share=0.25),
    )


@pytest.mark.parametrize("command", [["plan"], ["simulate"], ["explain", "pod", "x"], ["run"]])
@pytest.mark.parametrize(
    "flag",
    [
        "--payback=soon",
        "--eviction-cost=nan",
        "--max-nodes=1.5",
        "--max-usd-per-hour=-1",
        "--max-spot-share=25",
    ],
)
def test_a_bad_value_names_its_flag(capsys, tmp_path, command, flag):
    source = "--kubeconfig" if command == ["run"] else "-f"
    status, _, err = run(capsys, *command, source, tmp_path / "absent", flag)
    assert status == 2
    assert f"{flag.partition('=')[0]}: " in err


def test_feature_gates(capsys, monkeypatch, tmp_path):
    assert read_gates("") == (True, [])
    repair, warnings = read_gates(
        "NodeRepair=false, ReservedCapacity=false,NodeOverlay=false,NodeRepiar=true"
    )
    assert not repair
    assert ["no effect" in warnings[0], "nearest is NodeRepair" in warnings[1], len(warnings)] == [
        True,
        True,
        2,
    ]
    assert not DisruptionFlags().applied(Settings(), repair=False).disruption.repair
    assert DisruptionFlags(repair=True).applied(Settings(), repair=False).disruption.repair
    monkeypatch.setenv("FEATURE_GATES", "NodeRepair")
    assert "FEATURE_GATES: cannot read" in run(capsys, "run", "--kubeconfig", tmp_path / "absent").err
