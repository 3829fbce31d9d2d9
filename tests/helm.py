"""The chart, through the real Helm."""

import json
import subprocess
from pathlib import Path

import yaml

from tonnage.sandbox.binaries import HELM, ensure

CHART = Path(__file__).parents[1] / "charts" / "tonnage"
# Values under which the roles hold every right.
EVERY_DUTY = {
    "nodeGroups": {"nodes": ["0:10:work"], "provisioningRequests": True},
    "azure": {"nodeResourceGroup": "nodes", "provisionMode": "selfmanaged"},
}
_ACCESS = "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"


class HelmError(Exception):
    pass


def helm(*args, values=None, kubeconfig="/dev/null"):
    """Its standard output. It sees no cluster but the one given."""
    command = [ensure(bundle=HELM)["helm"], *args, f"--kubeconfig={kubeconfig}"]
    if values is not None:
        command.append("--values=-")
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise HelmError(done.stderr + done.stdout)
    return done.stdout


def render(release="tonnage", namespace="kube-system", **values):
    """The objects. The ServiceAccount has the release's name, if that holds "tonnage"."""
    text = helm("template", release, CHART, f"--namespace={namespace}", values=values)
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def access(release="tonnage", namespace="kube-system", **values):
    """The ServiceAccount and its roles, as YAML for `ControlPlane.apply`."""
    return yaml.safe_dump_all(obj for obj in render(release, namespace, **values) if obj["kind"] in _ACCESS)


def only(objects, kind):
    (found,) = (obj for obj in objects if obj["kind"] == kind)
    return found


def container(objects):
    return only(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]
