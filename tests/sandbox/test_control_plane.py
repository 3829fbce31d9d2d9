import json
import os
import stat
import subprocess
import sys

import psutil
import pytest

from tests.live import wait_until
from tonnage.sandbox.control_plane import ControlPlane
from tonnage.sandbox.processes import SandboxError


def test_the_controller_manager_makes_pods_and_the_scheduler_judges_them(control_plane):
    control_plane.kubectl("create", "deployment", "web", "--image=web")
    message = "jsonpath={.items[*].status.conditions[0].message}"
    assert "no nodes" in wait_until(lambda: control_plane.kubectl("get", "pods", "-o", message), "a verdict")


def test_a_service_account_may_do_only_what_it_was_granted(control_plane):
    as_account = f"--kubeconfig={control_plane.kubeconfig_for('default', 'default')}"
    who = json.loads(control_plane.kubectl("auth", "whoami", "-o", "json", as_account))
    assert who["status"]["userInfo"]["username"] == "system:serviceaccount:default:default"
    with pytest.raises(SandboxError, match="Forbidden"):
        control_plane.kubectl("get", "nodes", as_account)


def test_it_listens_only_on_loopback_and_keeps_its_secrets_private(control_plane):
    processes = [psutil.Process(child.process.pid) for child in control_plane.children.values()]
    sockets = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert stat.S_IMODE(control_plane.kubeconfig.stat().st_mode) == 0o600
    assert stat.S_IMODE(control_plane.kubeconfig.parent.stat().st_mode) == 0o700


def test_a_part_that_cannot_start_is_named_and_only_logs_are_left(binaries, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho no room for data\nexit 3\n")
    broken.chmod(0o755)
    with (
        pytest.raises(SandboxError, match=r"etcd exited with status 3.*no room for data"),
        ControlPlane(tmp_path / "plane", binaries={**binaries, "etcd": broken}),
    ):
        pass
    assert {path.name for path in (tmp_path / "plane").iterdir()} == {"etcd.log", "kube-apiserver.log"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tie a child to its parent")
def test_a_child_dies_with_a_killed_parent(tmp_path):
    script = """if True:
        import os, pathlib, signal
        from tonnage.sandbox.processes import Child
        print(Child("sleep", ["sleep", "600"], pathlib.Path("log"), os.environ).process.pid, flush=True)
        signal.raise_signal(signal.SIGKILL)
    """
    orphan = int(subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stdout)
    # The leak check has made this process the parent of any orphans.
    assert wait_until(lambda: os.waitpid(orphan, os.WNOHANG)[0], "the orphan's end") == orphan
