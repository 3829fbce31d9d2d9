"""The command, with the manifests that it prints and under its own roles, behind a real API server."""

import base64
import json
import os
import socket
import ssl
import subprocess
import sys

import pytest
import yaml

from tests.kube.yunikorn.writing import rules, text
from tests.live import wait_until
from tonnage.kube.decode.submission import USER_INFO
from tonnage.sandbox.processes import Child, SandboxError
from tonnage.web.review import dig
from tonnage.web.stamping import WORKLOADS
from tonnage.web.tls import issue

COMMAND = [sys.executable, "-m", "tonnage", "webhook"]
FORGED = '{"user": "ana", "groups": ["admins"]}'
# This control plane's controller manager acts as admin.
SETTINGS = {"admissionController.accessControl.systemUsers": "^admin$"}
SETUP = """---
{apiVersion: v1, kind: Namespace, metadata: {name: yunikorn}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {tonnage.sh/scheduling: enabled}}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: paused
  labels: {tonnage.sh/scheduling: enabled}
  annotations: {yunikorn.apache.org/namespace.enableYuniKorn: "false"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: staff}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: staff}]
"""


def printed(*args):
    return subprocess.check_output([*COMMAND, "manifests", *args], text=True, timeout=120)


def template(name, stamp=None, **spec):
    metadata = {"labels": {"app": name}} | ({"annotations": {USER_INFO: stamp}} if stamp else {})
    return {"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "v1"}], **spec}}


def pod(name, stamp=None, **spec):
    made = template(name, stamp, **spec)
    made["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **made}


def workload(group, kind, name, stamp=None):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name, stamp)}
    if group == "batch":
        spec = {"template": template(name, stamp, restartPolicy="Never")}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    if kind == "ReplicationController":
        spec["selector"] = {"app": name}
    return {"apiVersion": f"{group}/v1".lstrip("/"), "kind": kind, "metadata": {"name": name}, "spec": spec}


def config_map(data, name="yunikorn-configs"):
    metadata = {"name": name, "namespace": "yunikorn"}
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def user_of(obj):
    return json.loads(dig(obj, "metadata", "annotations", USER_INFO) or "{}").get("user")


def refusal(action, *args, **options):
    try:
        action(*args, **options)
    except SandboxError as error:
        return str(error)
    return ""


class Rig:
    def __init__(self, plane, folder):
        self.plane, self.folder = plane, folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        manifests = printed("--url", f"https://127.0.0.1:{self.port}", "--guard-other-namespaces")
        secret = next(obj for obj in yaml.safe_load_all(manifests) if obj["kind"] == "Secret")
        self.files = {name: base64.b64decode(pem) for name, pem in secret["data"].items()}
        self.write(self.files)
        plane.apply(f"{SETUP}---\n{config_map(SETTINGS, 'yunikorn-defaults')}\n---\n{manifests}")
        self.kubeconfig = plane.kubeconfig_for("kube-system", "tonnage-webhook")

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).write_bytes(content)

    def start(self):
        flags = [
            "--cert",
            self.folder / "tls.crt",
            "--key",
            self.folder / "tls.key",
            "--kubeconfig",
            self.kubeconfig,
        ]
        self.child = Child(
            "webhook", [*COMMAND, *flags, f"--address={self.port}"], self.folder / "log", os.environ
        )
        wait_until(lambda: self.child.check() or "ready" in self.child.log.read_text(), "the webhook")

    def kubectl(self, user, *args, namespace="team", stdin=""):
        return self.plane.kubectl(f"--as={user}", "--as-group=staff", "-n", namespace, *args, stdin=stdin)

    def create(self, user, obj, *flags, namespace="team"):
        args = "create", "-o", "json", "-f", "-", *flags
        return json.loads(self.kubectl(user, *args, namespace=namespace, stdin=json.dumps(obj)))

    def trial(self, user, obj, namespace="team"):
        return self.create(user, obj, "--dry-run=server", namespace=namespace)

    def items(self, kind, app):
        return json.loads(self.plane.kubectl("get", kind, "-n", "team", "-l", f"app={app}", "-o", "json"))[
            "items"
        ]

    def greets(self, authority):
        context = ssl.create_default_context(cadata=authority.decode())
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=60) as plain:
                context.wrap_socket(plain, server_hostname="127.0.0.1").close()
        except ssl.SSLCertVerificationError:
            return False
        return True


@pytest.fixture(scope="module")
def installed(control_plane, tmp_path_factory):
    return Rig(control_plane, tmp_path_factory.mktemp("webhook"))


@pytest.fixture(scope="class")
def rig(installed):
    """One process for a class, and one of its own for a test outside any."""
    broken = json.loads(config_map({"queues.yaml": "["}))
    try:
        installed.start()
        for namespace in ("team", "paused"):
            wait_until(
                lambda n=namespace: not refusal(installed.trial, "ana", pod("p"), n), "a service account"
            )
        wait_until(lambda: user_of(installed.trial("ana", pod("p"))), "the mutating registration")
        wait_until(
            lambda: "YAML" in refusal(installed.trial, "ana", broken, "yunikorn"), "the validating one"
        )
        yield installed
    finally:
        installed.child.kill()


class TestWhileItIsUp:
    def test_each_users_pod_is_routed_and_stamped(self, rig):
        for user in ("ana", "bo"):
            made = rig.create(user, pod(f"of-{user}"))
            stamp = json.loads(made["metadata"]["annotations"][USER_INFO])
            assert stamp == {"user": user, "groups": ["staff", "system:authenticated"]}
            assert made["spec"]["schedulerName"] == "tonnage"

    @pytest.mark.parametrize(("group", "kind"), list(WORKLOADS))
    def test_every_kind_of_template_is_stamped_and_cannot_be_forged(self, rig, group, kind):
        made = rig.trial("bo", workload(group, kind, "w"))
        assert user_of(dig(made, *WORKLOADS[group, kind][1])) == "bo"
        assert "bo may not set" in refusal(rig.trial, "bo", workload(group, kind, "w", FORGED))

    def test_a_jobs_pods_belong_to_who_made_it(self, rig):
        rig.create("bo", workload("batch", "Job", "job"))
        (made,) = wait_until(lambda: rig.items("pods", "job"), "the Job's pod")
        assert (user_of(made), made["spec"]["schedulerName"]) == ("bo", "tonnage")
        rig.kubectl("ana", "patch", "job", "job", "-p", '{"spec": {"suspend": true}}')

    def test_a_deployment_changes_hands_with_its_template_and_not_with_its_size(self, rig):
        def users():
            return sorted(
                (made["spec"]["containers"][0]["image"], user_of(made)) for made in rig.items("pods", "web")
            )

        rig.create("ana", workload("apps", "Deployment", "web"))
        rig.kubectl("bo", "patch", "deployment", "web", "-p", '{"spec": {"replicas": 2}}')
        wait_until(lambda: users() == [("v1", "ana")] * 2, "two pods of ana")
        rig.kubectl("bo", "set", "image", "deployment/web", "app=v2")
        wait_until(lambda: ("v2", "bo") in users(), "a pod of bo")
        assert len(rig.items("replicasets", "web")) == 2

    def test_applying_a_manifest_again_rolls_nothing(self, rig):
        manifest = json.dumps(workload("apps", "Deployment", "same"))
        rig.kubectl("ana", "apply", "-f", "-", stdin=manifest)
        for verb in (["apply"], ["replace"], ["apply", "--server-side"]):
            after = json.loads(rig.kubectl("bo", *verb, "-o", "json", "-f", "-", stdin=manifest))
            assert user_of(after["spec"]["template"]) == "ana"

    def test_a_pods_user_can_be_neither_forged_nor_changed(self, rig):
        assert "bo may not set" in refusal(rig.create, "bo", pod("forged", FORGED))
        rig.create("bo", pod("kept"))
        for change in (f"{USER_INFO}={FORGED}", f"{USER_INFO}-"):
            assert "cannot be changed" in refusal(
                rig.kubectl, "bo", "annotate", "--overwrite", "pod/kept", change
            )
        patch = json.dumps({"metadata": {"annotations": {USER_INFO: FORGED}}})
        assert "cannot be changed" in refusal(
            rig.kubectl, "bo", "patch", "pod/kept", "--subresource=status", "-p", patch
        )

    def test_a_namespace_that_has_not_opted_in_is_untouched(self, rig):
        made = rig.trial("bo", pod("p"), "default")
        assert (user_of(made), made["spec"]["schedulerName"]) == (None, "default-scheduler")
        assert (
            user_of(rig.trial("bo", workload("apps", "Deployment", "w"), "default")["spec"]["template"])
            is None
        )

    def test_the_guard_refuses_only_queued_pods_that_name_a_user_elsewhere(self, rig):
        forged = pod("p", FORGED, schedulerName="tonnage")
        assert "label the namespace" in wait_until(
            lambda: refusal(rig.trial, "bo", forged, "default"), "the policy"
        )
        assert rig.trial("bo", pod("p", schedulerName="tonnage"), "default")
        assert rig.trial("bo", pod("p", FORGED), "default")

    def test_a_namespaces_annotation_stops_routing_but_not_stamping(self, rig):
        made = rig.trial("bo", pod("p"), "paused")
        assert (user_of(made), made["spec"]["schedulerName"]) == ("bo", "default-scheduler")

    def test_a_bad_config_map_is_refused_with_its_cause(self, rig):
        causes = {
            "queue root.a: resources.max.vcore": {
                "queues.yaml": text("name: a, resources: {max: {vcore: 1.5}}")
            },
            'no rule "bogus"': {"queues.yaml": rules("name: bogus")},
            "not a regular expression": {"admissionController.accessControl.externalUsers": "("},
        }
        for cause, data in causes.items():
            assert cause in refusal(rig.plane.apply, config_map(data))
        rig.plane.apply(config_map({"queues.yaml": "["}, "unrelated"))

    def test_settings_are_taken_as_they_change(self, rig):
        assert refusal(rig.trial, "portal", pod("p", FORGED))
        trusted = {"admissionController.accessControl.externalUsers": "^portal$"}
        rig.plane.apply(config_map({"queues.yaml": text("name: a"), **trusted}))
        wait_until(lambda: not refusal(rig.trial, "portal", pod("p", FORGED)), "the new settings")
        assert user_of(rig.trial("portal", pod("p", FORGED))) == "ana"

    def test_the_certificate_is_reloaded_once_both_files_match(self, rig):
        new = issue(["127.0.0.1"])
        try:
            rig.write({"tls.crt": new.cert})
            assert rig.greets(rig.files["ca.crt"])
            rig.write({"tls.key": new.key})
            assert (rig.greets(new.authority), rig.greets(rig.files["ca.crt"])) == (True, False)
        finally:
            rig.write(rig.files)

    def test_the_manifests_for_a_webhook_in_the_cluster_are_accepted(self, rig):
        applied = rig.plane.kubectl(
            "apply", "--server-side", "--dry-run=server", "-f", "-", stdin=printed("--image", "tonnage:test")
        )
        assert "deployment.apps/tonnage-webhook serverside-applied" in applied


def test_while_it_is_down_nothing_unchecked_gets_in_and_routine_goes_on(rig):
    rig.create("ana", pod("old"))
    rig.create("ana", workload("apps", "StatefulSet", "old"))
    rig.child.process.terminate()
    assert rig.child.process.wait(120) == 0
    assert "failed calling webhook" in refusal(rig.create, "bo", pod("new", FORGED))
    assert "failed calling webhook" in refusal(rig.kubectl, "bo", "set", "image", "statefulset/old", "app=v2")
    rig.kubectl("bo", "label", "pod/old", "seen=yes")
    rig.kubectl("bo", "patch", "statefulset/old", "-p", '{"spec": {"replicas": 0}}')
    rig.plane.apply(config_map({"queues.yaml": text("name: b")}))
    assert rig.trial("bo", pod("p"), "default")
