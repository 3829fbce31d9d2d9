"""`tonnage run --scheduler-only` on a cluster with no CRDs, and what `tonnage run` refuses to start with."""

import asyncio
import socket
import subprocess
import sys

import pytest

from tests.e2e.relay import kubeconfig_to, relayed
from tests.e2e.world import EVENTS, PODS, VOLUME_CLAIMS, World, conditions, shared_plane
from tests.live import PATIENCE_SECONDS, eventually
from tonnage.kube.client.errors import ApiError

REFUSE_BINDING = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]
  validations: [{expression: "request.name != 'refused'", message: not this pod}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}
"""


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    with shared_plane(binaries, tmp_path_factory.mktemp("plane"), crds="") as running:
        yield running


def test_pods_and_their_volumes_are_bound_and_kubectl_describe_says_what_happened(plane, tmp_path):
    async def scenario(world):
        world.azure.plant_vm("vm", labels={})
        await world.add_pod("db", volumes=await world.add_volume_claim("data"))
        await world.add_pod("huge", {"cpu": "500"})
        world.start("--scheduler-only", environment=world.without_azure)
        assert await world.runs_on("db") == "vm"
        volume = (await world.listed(VOLUME_CLAIMS))["data"]
        assert volume["status"]["phase"] == "Bound"
        assert volume["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] == "vm"

        async def told():
            events = (await world.listed(EVENTS)).values()
            said = {(event["involvedObject"]["name"], event["reason"]) for event in events}
            marked = "PodScheduled" in conditions((await world.listed(PODS))["huge"])
            return marked and said >= {("db", "Scheduled"), ("huge", "FailedScheduling")}

        await world.until(told, "the events")
        waiting = conditions((await world.listed(PODS))["huge"])["PodScheduled"]
        assert (waiting["status"], waiting["reason"]) == ("False", "Unschedulable")
        db, huge = (" ".join(plane.kubectl("describe", "pod", name).split()) for name in ("db", "huge"))
        assert all(each in db for each in ("PodScheduled True", "Successfully assigned default/db to vm"))
        assert all(each in huge for each in ("PodScheduled False", "Warning FailedScheduling"))

    World(plane, tmp_path).play(scenario)


def test_sigterm_between_two_tries_of_a_bind_exits_cleanly_without_another(plane, tmp_path):
    async def scenario(world):
        plane.apply(REFUSE_BINDING)
        world.azure.plant_vm("vm", labels={})
        await world.add_pod("refused")

        async def in_force():
            binding = {"metadata": {"name": "refused"}, "target": {"kind": "Node", "name": "vm"}}
            try:
                await world.admin.request(
                    "POST", f"{PODS}/refused/binding", binding, params={"dryRun": "All"}
                )
            except ApiError as error:
                return "not this pod" in str(error)
            return False

        await eventually(in_force, "the policy")
        tries, tries_at_signal = [], []

        def terminate():
            tries_at_signal.extend(tries)
            process.terminate()

        def on_write(request, sent, status, answer):
            if request.path.endswith("/binding"):
                tries.append(status)
                if len(tries) == 2:  # Once the refusal has reached it.
                    asyncio.get_running_loop().call_later(0.2, terminate)

        async with relayed(world, on_write):
            process = world.start("--scheduler-only", environment=world.without_azure)
            await eventually(lambda: process.poll() is not None, "the exit")
        assert process.returncode == 0
        assert tries == tries_at_signal
        assert min(tries) >= 400
        assert world.log.endswith("stopped\n")

    World(plane, tmp_path).play(scenario)


def test_buying_on_a_cluster_without_the_crds_is_refused_with_the_remedy(plane, tmp_path):
    async def scenario(world):
        process = world.start()
        await eventually(lambda: process.poll() is not None, "the exit")
        assert process.returncode == 2
        assert "has no CRD for NodePool" in " ".join(world.log.split())

    World(plane, tmp_path).play(scenario)


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--no-such-flag", "no such flag"),
        ("--scheduler-only --autoscaler-only", "cannot be combined"),
        ("--timing sometime=1s", "no timing 'sometime'"),
        ("--timing vm-poll=soon", "--timing vm-poll"),
        ("--timing vm-poll=1ms", "too short"),
        ("", "AZURE_SUBSCRIPTION_ID"),
        ("--scheduler-only --context elsewhere", "elsewhere"),
        ("--scheduler-only --kubeconfig absent", "absent"),
        ("--scheduler-only", "cannot use the API server"),
    ],
)
def test_bad_flags_missing_settings_and_a_dead_server_exit_2_without_a_traceback(tmp_path, flags, complaint):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        kubeconfig = kubeconfig_to(deaf.getsockname()[1], tmp_path)
        command = [sys.executable, "-m", "tonnage", "run", "--kubeconfig", kubeconfig, *flags.split()]
        done = subprocess.run(
            command, env={}, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    assert done.returncode == 2
    assert complaint in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr
