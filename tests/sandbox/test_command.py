"""`tonnage sandbox` as a newcomer uses it: one command, then kubectl."""

import contextlib
import json
import subprocess
import sys
import urllib.request
from importlib import resources

import psutil
import pytest

from tests.live import PATIENCE_SECONDS, wait_until
from tonnage.model.errors import InputError
from tonnage.sandbox.environment import Folder

SHOP = resources.files("tonnage") / "examples" / "shop.yaml"
COMMAND = sys.executable, "-m", "tonnage", "sandbox"


class Sandbox:
    def __init__(self, binaries, folder, process):
        self.binaries, self.folder, self.process = binaries, folder, process

    @property
    def output(self):
        return (self.folder / "stderr").read_text()

    def ready(self):
        assert self.process.poll() is None, self.output
        return (self.folder / "kubeconfig").exists() and "Other logs" in self.output

    def kubectl(self, *args):
        options = ["--kubeconfig", self.folder / "kubeconfig", "--cache-dir", self.folder / "cache"]
        return subprocess.check_output([self.binaries["kubectl"], *options, *args], text=True)

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--all-namespaces", "-o", "json"))["items"]

    def phases(self):
        return [pod["status"]["phase"] for pod in self.items("pods")]

    def azure(self):
        """The VMs and network interfaces in the emulated subscription."""
        url = self.output.split("Azure emulator: ")[1].split()[0]
        opener, found = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
        for kind in ("vms", "nics"):
            with opener.open(f"{url}/emulator/{kind}") as answer:
                found += json.load(answer)[kind]
        return found

    def overview(self):
        url = self.output.split("Dashboard: ")[1].split()[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{url}api/overview"
        ) as answer:
            return json.load(answer)

    def empties(self):
        self.kubectl("delete", "deployments,statefulsets,jobs", "--all", "--all-namespaces")
        wait_until(lambda: not self.items("nodes,nodeclaims") and not self.azure(), "an empty fleet")


@contextlib.contextmanager
def running(binaries, folder, *flags):
    with (folder / "stderr").open("w") as stderr:
        process = subprocess.Popen([*COMMAND, "--dir", folder, *flags], stderr=stderr)
    sandbox = Sandbox(binaries, folder, process)
    try:
        wait_until(sandbox.ready, "the sandbox")
        yield sandbox
    finally:
        process.terminate()
        process.wait(PATIENCE_SECONDS)
        print(sandbox.output)


@pytest.mark.slow
def test_the_example_runs_and_deleting_it_leaves_no_node_vm_or_nic(binaries, tmp_path):
    with running(binaries, tmp_path) as sandbox:
        assert str(SHOP) in sandbox.output
        sandbox.kubectl("create", "namespace", "shop")
        sandbox.kubectl("apply", "-f", SHOP)
        wait_until(lambda: set(sandbox.phases()) == {"Running"} and sandbox.azure(), "Running pods")
        wait_until(
            lambda: sandbox.overview()["survey"]["fleet"]["usdPerHour"] > 0, "a price on the dashboard"
        )
        assert sandbox.overview()["decisions"]["nodes"][-1]["kind"] == "bought"
        for pool in sandbox.items("nodepools"):
            at_once = '{"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}}'
            sandbox.kubectl("patch", "nodepool", pool["metadata"]["name"], "--type=merge", "-p", at_once)
        sandbox.empties()
    assert sandbox.process.returncode == 0
    assert not (tmp_path / "kubeconfig").exists()


@pytest.mark.slow
def test_upstreams_pool_and_crds_run_the_online_boutique(binaries, tmp_path, shared):
    data = shared / "data"
    with running(binaries, tmp_path, "--crds", data / "karpenter-crds", "--autoscaler-only") as sandbox:
        sandbox.kubectl("apply", "-f", data / "karpenter-examples" / "general-purpose.yaml")
        sandbox.kubectl("apply", "-f", data / "manifests" / "online-boutique.yaml")
        wait_until(lambda: sandbox.phases() == ["Running"] * 12, "12 Running pods")
        assert sandbox.azure()
        sandbox.empties()


def test_a_part_that_dies_is_named_and_ends_the_sandbox(binaries, tmp_path):
    with running(binaries, tmp_path, "--mode", "selfmanaged") as sandbox:
        next(
            child for child in psutil.Process(sandbox.process.pid).children() if child.name() == "etcd"
        ).kill()
        assert sandbox.process.wait(PATIENCE_SECONDS) == 1
    assert "etcd was killed by signal 9" in sandbox.output
    assert not (tmp_path / "kubeconfig").exists()


def test_a_folder_serves_one_sandbox_at_a_time(tmp_path):
    with (
        Folder(tmp_path).claimed(),
        pytest.raises(InputError, match="another sandbox"),
        Folder(tmp_path).claimed(),
    ):
        pass


def test_what_a_killed_sandbox_left_goes_and_the_users_files_stay(tmp_path):
    folder = Folder(tmp_path)
    with folder.claimed():
        (folder.work / "state-old").mkdir()
        folder.kubeconfig.write_text("clusters:\n- name: tonnage-sandbox\n")
    (tmp_path / "state-mine").mkdir()
    with folder.claimed():
        assert {path.name for path in tmp_path.rglob("*")} == {"state-mine", "tonnage-sandbox", "lock"}


def test_a_kubeconfig_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "kubeconfig").write_text("production")
    with pytest.raises(InputError, match="no sandbox wrote"), Folder(tmp_path).claimed():
        pass
    assert (tmp_path / "kubeconfig").read_text() == "production"
