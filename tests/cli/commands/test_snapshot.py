"""Snapshots as files, and the flags for gradual adoption."""

import json
from pathlib import Path

import pytest

from tests.cli.manifests import node, pod, pool
from tonnage.kube.informers.redaction import redacted
from tonnage.kube.wire.kinds import KINDS

# As the first release of the format wrote it. Later releases must go on reading it, so never write it anew.
VERSION_1 = Path(__file__).with_name("snapshots") / "version-1.json"


@pytest.fixture
def altered(write):
    return lambda **changes: write(
        json.dumps(json.loads(VERSION_1.read_text()) | changes), name="altered.json"
    )


def removed(tonnage, *args):
    return {each["node"]: each["reason"] for each in tonnage("plan", *args, "-o", "json").json["remove"]}


def test_version_1_is_read_by_every_command(tonnage):
    plan = tonnage("plan", "-f", VERSION_1, "-o", "json").json
    assert [launch["pods"] for launch in plan["launch"]] == [["shop/large"]]
    assert (plan["warnings"], plan["passedOver"]) == ([], {})
    assert tonnage("check", "-f", VERSION_1, "-o", "json").json["objects"]["Pod"] == 2
    assert tonnage("explain", "pod", "web", "-f", VERSION_1, "-o", "json").json["node"] == "busy"
    outcome = tonnage("simulate", "-f", VERSION_1, "--for", "5m", "-o", "json").json
    assert (outcome["nodesLaunched"], outcome["podsWaiting"]) == (1, 0)


def test_the_time_is_the_snapshots_unless_one_is_given(tonnage, altered):
    """Its empty node is five minutes old, and may go after an hour."""
    assert removed(tonnage, "-f", VERSION_1) == {}
    assert tonnage("explain", "node", "idle", "-f", VERSION_1, "-o", "json").json["status"] == "stay"
    assert removed(tonnage, "-f", VERSION_1, "--now", "2026-06-01T11:00:00Z") == {"idle": "Empty"}
    assert removed(tonnage, "-f", altered(takenAt="2026-06-01T11:00:00Z")) == {"idle": "Empty"}


def test_a_simulation_starts_at_the_snapshots_time(tonnage, write):
    """The pool lets no node go from 08:00 to 10:00."""
    freeze = '"consolidateAfter":"0s","budgets":[{"nodes":"0","schedule":"0 8 * * *","duration":"2h"}]'
    frozen = VERSION_1.read_text().replace('"consolidateAfter":"1h"', freeze)
    for time, nodes in ("09:00", 3), ("11:00", 2):
        path = write(frozen.replace("T09:00", f"T{time}"))
        assert tonnage("simulate", "-f", path, "--for", "10m", "-o", "json").json["nodesAtEnd"] == nodes


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (
            {"formatVersion": 2, "takenAt": {}, "items": 3},
            "has format 2, and this Tonnage reads up to 1. Upgrade",
        ),
        ({"formatVersion": None}, "formatVersion: is missing"),
        ({"takenAt": "yesterday"}, "takenAt: "),
        ({"takenAt": "2026-06-01T11:00:00"}, "takenAt: needs a zone"),
        ({"items": None}, "items: must be a list"),
        ({"items": []}, "the snapshot holds no objects"),
    ],
)
def test_a_snapshot_that_cannot_be_trusted_is_refused(tonnage, altered, changes, said):
    result = tonnage("plan", "-f", altered(**changes))
    assert (result.status, result.out) == (2, "")
    assert "altered.json" in result.err
    assert said in result.err


def test_half_a_snapshot_and_two_snapshots_are_refused(tonnage, write, altered):
    half = write("".join(VERSION_1.read_text().splitlines(keepends=True)[:3]), name="half.json")
    assert "ends before it is complete" in tonnage("plan", "-f", half).err
    assert "second snapshot" in tonnage("plan", "-f", VERSION_1, "-f", altered(context="other")).err


def test_a_claim_keeps_why_it_drifted_but_not_what_the_cloud_said():
    failed = {"type": "Launched", "status": "False", "reason": "AsyncProvisioningError"}
    drifted = {"type": "Drifted", "status": "True", "message": "its image is old"}
    output = "VMExtensionProvisioningError: [stdout] TLS_BOOTSTRAP_TOKEN=abcdef.0123456789abcdef"
    stored = {"status": {"conditions": [failed | {"message": output}, drifted]}}
    assert redacted(KINDS["NodeClaim"], stored)["status"]["conditions"] == [failed, drifted]


def test_another_region_than_the_nodes_earns_a_warning(tonnage):
    assert "The nodes are in eastus" in tonnage("plan", "-f", VERSION_1, "--region", "westus2").err


@pytest.mark.parametrize(("to", "said"), [("", "not a regular file"), ("no/such.json", "cannot be written")])
def test_a_bad_target_is_found_before_any_cluster_is_read(tonnage, tmp_path, to, said):
    result = tonnage("snapshot", "--kubeconfig", tmp_path / "absent", "--to", tmp_path / to)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert said in result.err


def test_explain_reads_no_cluster_unless_one_is_named(tonnage):
    assert "with --kubeconfig or --context" in tonnage("explain", "pod", "web").err


def test_only_the_named_pools_are_planned_for(tonnage, write):
    idle = node("idle", labels={"karpenter.sh/nodepool": "heavy"})
    inputs = "-f", write(pool("heavy", weight=9), pool("light"), idle, pod("p", "3"))
    assert removed(tonnage, *inputs) == {"idle": "Empty"}
    plan = tonnage("plan", *inputs, "--node-pool", "light", "--node-pool", "haevy", "-o", "json").json
    assert ([launch["nodePool"] for launch in plan["launch"]], plan["remove"]) == (["light"], [])
    assert '--node-pool: there is no NodePool "haevy". The nearest is heavy.' in plan["warnings"]
    assert (
        "--node-pool does not name it" in tonnage("explain", "node", "idle", *inputs, "--node-pool=light").out
    )
    assert "repeat the flag" in tonnage("plan", *inputs, "--node-pool", "light,heavy").err


def test_explain_says_that_scale_down_is_off(tonnage):
    inputs = "-f", VERSION_1, "--now", "2026-06-01T11:00:00Z", "--no-scale-down"
    assert removed(tonnage, *inputs) == {}
    answer = tonnage("explain", "node", "idle", *inputs, "-o", "json").json
    assert (answer["reason"], answer["message"]) == ("ScaleDownDisabled", "--no-scale-down is set")
