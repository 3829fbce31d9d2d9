"""The fields of pods and nodes that came with Kubernetes 1.35 and 1.36."""

import msgspec
import pytest

from tests.build import node
from tonnage.kube.decode import cluster, pods
from tonnage.kube.wire import pods as wire
from tonnage.kube.wire.cluster import Node
from tonnage.model.nodes import HOST_NETWORK_USERS, RESTART_ALL
from tonnage.model.taints import Effect, Taint, untolerated
from tonnage.sim.checkers.matching import repelling_taints


def read(spec, status=None, faults=None):
    manifest = {"metadata": {"name": "p"}, "spec": {"containers": [{}], **spec}, "status": status or {}}
    return pods.pod(msgspec.convert(manifest, wire.Pod), [] if faults is None else faults).spec


@pytest.mark.parametrize(
    ("operator", "value", "is_tolerated"),
    [
        ("Gt", "950", True),
        ("Gt", "1000", True),
        ("Gt", "900", False),
        ("Gt", "0950", False),
        ("Gt", "9" * 19, False),
        ("Lt", "0", True),
        ("Lt", "900", False),
        ("Lt", "", False),
        ("Lt", "low", False),
    ],
)
def test_a_toleration_compares_numbers(operator, value, is_tolerated):
    spec = read({"tolerations": [{"key": "sla", "operator": operator, "value": "900"}]})
    taints = [Taint("sla", Effect.NO_SCHEDULE, value)]
    assert untolerated(taints, spec.tolerations) == ([] if is_tolerated else taints)
    assert repelling_taints(spec, node("a", taints=taints)) == ([] if is_tolerated else taints)


def test_a_comparison_with_a_word_is_a_fault():
    faults = []
    read({"tolerations": [{"key": "sla", "operator": "Gt", "value": "high"}]}, faults=faults)
    assert "whole number" in str(faults[0])


@pytest.mark.parametrize(
    ("asked", "allocated", "actual", "reason", "cores"),
    [
        (1, 3, 3, "", 3),
        (1, 1, 3, "", 3),
        (1, 3, 2, "", 3),
        (4, 2, 2, "Deferred", 4),
        (4, 2, 2, "Infeasible", 2),
    ],
)
def test_a_pod_that_is_resized_as_a_whole_holds_the_larger_size(asked, allocated, actual, reason, cores):
    status = {
        "resources": {"requests": {"cpu": str(actual)}},
        "allocatedResources": {"cpu": str(allocated)},
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else [],
    }
    assert read({"resources": {"requests": {"cpu": str(asked)}}}, status).requests == {"cpu": cores * 1000}


@pytest.mark.parametrize(
    ("spec", "features"),
    [
        ({"initContainers": [{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]}, (RESTART_ALL,)),
        ({"containers": [{"restartPolicyRules": [{"action": "Restart"}]}]}, ()),
        ({"hostNetwork": True, "hostUsers": False}, (HOST_NETWORK_USERS,)),
        ({"hostNetwork": True}, ()),
        ({"hostUsers": False}, ()),
    ],
)
def test_the_features_that_a_pod_needs(spec, features):
    assert read(spec).features == features


def test_a_node_keeps_the_features_that_a_pod_may_need():
    manifest = {"metadata": {"name": "a"}, "status": {"declaredFeatures": ["Other", RESTART_ALL]}}
    assert cluster.node(msgspec.convert(manifest, Node)).features == (RESTART_ALL,)
