"""`tonnage sandbox --scale-sets`."""

import json
import subprocess

import pytest

from tests.cli.running import run
from tests.e2e.world import pod_spec
from tests.kube.wire import manifest
from tests.live import wait_until
from tests.sandbox.test_command import running

WORK = {"name": "work", "zones": ["2"], "sku": {"name": "Standard_D4s_v5", "capacity": 1}}


def test_its_scale_sets_grow_for_yunikorn_pods(binaries, tmp_path):
    sets, pods = tmp_path / "sets.json", tmp_path / "pods.json"
    sets.write_text(json.dumps([WORK]))
    spec = pod_spec({"cpu": "3"}, schedulerName="yunikorn")
    pods.write_text("".join(json.dumps(manifest("Pod", {"spec": spec}, name)) for name in "ab"))
    with running(binaries, tmp_path, "--scale-sets", sets, "--nodes=1:5:work") as sandbox:
        script = '. "$1" && test -f "$KUBECONFIG" && echo "$TONNAGE_ARM_ENDPOINT"'
        address = subprocess.check_output(["sh", "-c", script, "sh", tmp_path / "tonnage-sandbox/azure.env"])
        assert f"Azure emulator: {address.decode()}" in sandbox.output
        sandbox.kubectl("apply", "-f", pods)
        wait_until(lambda: sandbox.phases() == ["Running"] * 2, "both pods")
        zones = [node["metadata"]["labels"]["topology.kubernetes.io/zone"] for node in sandbox.items("nodes")]
        assert zones == ["eastus-2"] * 2


@pytest.mark.parametrize("flag", ["--kubeconfig=mine", "--cloud-config=azure.json"])
def test_no_flag_leads_it_to_another_cluster_or_subscription(capsys, tmp_path, flag):
    result = run(capsys, "sandbox", "--dir", tmp_path, flag)
    assert result.status == 2
    assert "has its own cluster and Azure" in result.err
