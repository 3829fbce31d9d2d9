"""What is kept of a pod's controller, and of a resize."""

import pytest

from tests.inputs.files import read
from tonnage.kube.decode.controllers import DESIRED_REPLICAS, MAX_REPLICAS
from tonnage.kube.informers.redaction import redacted
from tonnage.kube.wire.kinds import KINDS
from tonnage.state.view import View


def spec(cpu, **more):
    return {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}], **more}


def workload(kind, name, annotations=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}}
    body = {"replicas": 2, "template": {"spec": spec("2")}, **fields}
    return redacted(KINDS[kind], {"metadata": metadata, "spec": body})


def view_and_pod(folder, controller, **metadata):
    owner = {"kind": "ReplicaSet", "name": "web-1", "controller": True}
    metadata |= {"name": "p", "labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]}
    pod = {"metadata": metadata, "spec": spec("1", nodeName="a"), "status": {"phase": "Running"}}
    view = View(read(folder, controller, redacted(KINDS["Pod"], pod)).objects)
    return view, view.pods["default/p"]


@pytest.mark.parametrize(
    ("controller", "may_surge"),
    [
        (workload("Deployment", "web"), True),
        (workload("Deployment", "web", strategy={"type": "Recreate"}), False),
        (workload("Deployment", "web", strategy={"rollingUpdate": {"maxSurge": "0%"}}), False),
        (workload("Deployment", "web", strategy={"rollingUpdate": {"maxSurge": 1}}), True),
        (workload("ReplicaSet", "web-1"), False),
        (workload("ReplicaSet", "web-1", {DESIRED_REPLICAS: "2", MAX_REPLICAS: "3"}), True),
        (workload("ReplicaSet", "web-1", {DESIRED_REPLICAS: "2", MAX_REPLICAS: "2"}), False),
        (workload("ReplicaSet", "web-1", {DESIRED_REPLICAS: "two", MAX_REPLICAS: "3"}), False),
    ],
)
def test_a_snapshot_tells_whether_a_controller_may_surge(tmp_path, controller, may_surge):
    view, pod = view_and_pod(tmp_path, controller)
    found = view.controller_of(pod)
    assert (found.replicas, found.may_surge, found.requests) == (2, may_surge, {"cpu": 2000})


def test_a_replica_set_knows_its_deployment_and_what_that_desires(tmp_path):
    revision = workload("ReplicaSet", "web-1", {DESIRED_REPLICAS: "5"})
    revision["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    view, pod = view_and_pod(tmp_path, redacted(KINDS["ReplicaSet"], revision))
    [found] = view.revisions_of(view.controller_of(pod))
    assert (found.deployment, found.deployment_replicas) == ("web", 5)


def test_an_old_revision_is_not_kept(tmp_path):
    assert view_and_pod(tmp_path, workload("ReplicaSet", "web-1", replicas=0))[0].controllers == {}


@pytest.mark.parametrize(
    ("metadata", "cpu"),
    [
        ({"generation": 1}, 1000),
        ({"generation": 2}, 2000),
        ({"generation": 2, "annotations": {"vpaObservedContainers": "app"}}, 1000),
    ],
)
def test_only_a_pod_that_changed_since_admission_goes_back_to_its_template(tmp_path, metadata, cpu):
    view, pod = view_and_pod(tmp_path, workload("ReplicaSet", "web-1"), **metadata)
    assert view.successor_of(pod).spec.requests == {"cpu": cpu}
