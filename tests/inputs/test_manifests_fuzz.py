"""However a file is damaged, reading it gives objects or an InputError that names it."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.damage import places
from tests.inputs.files import read, workload
from tests.kube.wire import NODE_CLASS_REF, manifest, pod, pool
from tonnage.model.errors import InputError

POD_SPEC = """
containers: [{name: a, ports: [{hostPort: 80}], resources: {requests: {cpu: 1}, limits: {memory: 1Gi}}}]
initContainers: [{restartPolicy: Always}]
resources: {limits: {cpu: 2}}
priorityClassName: x
runtimeClassName: x
tolerations: [{key: a, operator: Exists}]
volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}}]
topologySpreadConstraints: [{maxSkew: 1, topologyKey: z, labelSelector: {}, matchLabelKeys: [app]}]
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
    {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Gt, values: ['1']}]}]}}}
"""
OWNED = {
    "uid": "1",
    "labels": {"a": "b"},
    "ownerReferences": [{"kind": "ReplicaSet", "name": "r", "controller": True}],
}
OBJECTS = [
    pod(POD_SPEC, "bare"),
    pod("{nodeName: n1, priority: 0}", metadata=OWNED, status={"startTime": "2026-01-01T00:00:00Z"}),
    workload(
        "StatefulSet",
        "{replicas: 2, volumeClaimTemplates: [{metadata: {name: d}, spec: {}}]}",
        pod_spec=POD_SPEC,
    ),
    workload("Job", "{parallelism: 2, completions: 3}"),
    workload("DaemonSet"),
    manifest(
        "LimitRange",
        "spec: {limits: [{type: Container, min: {cpu: 1m}, max: {cpu: 4}}, {type: Pod, max: {cpu: 9}}]}",
    ),
    manifest("PriorityClass", "value: 1"),
    manifest("RuntimeClass", "overhead: {podFixed: {cpu: 1}}"),
    manifest("PodDisruptionBudget", "spec: {minAvailable: 1, selector: {}}"),
    manifest("NodeOverlay", "spec: {requirements: [], priceAdjustment: -5%}"),
    manifest("NodeClaim", {"spec": {"nodeClassRef": NODE_CLASS_REF, "requirements": []}}),
    pool(
        "disruption: {consolidateAfter: 1m, budgets: [{nodes: 5%, schedule: 0 9 * * 1, duration: 1h}]}",
        "{expireAfter: 1h, requirements: [{key: a, operator: Gt, values: ['1'], minValues: 1}]}",
    ),
]
TEXTS = [yaml.safe_dump_all(OBJECTS).encode(), json.dumps({"kind": "List", "items": OBJECTS}).encode()]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    0.5,
    "",
    "a b",
    "1e99",
    "9" * 5000,
    "9999999h",
    "*/0 * * * *",
    "\ud800",
]
ODD_VALUES += [[], [None], [{}], {}, {"a": []}, "List", "0001-01-01T00:00:00+23:00"]
ODD_BYTES = [bytes([byte]) for byte in b"\0\xff\t\n\"'{}[]:,-*&!|%?\\"] + [
    b"<<: ",
    b"\n---\n",
    b"9" * 5000,
    b"",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def assert_handled(folder, content):
    try:
        said = read(folder, content).warnings
    except InputError as error:
        said = [str(error)]
    for message in said:
        assert message.encode().startswith(bytes(folder))


@pytest.mark.parametrize("text", TEXTS, ids=["YAML", "JSON"])
def test_the_undamaged_sample_is_valid(folder, text):
    assert len(read(folder, text).objects) > len(OBJECTS)


@settings(max_examples=250)
@given(
    st.sampled_from(list(places(OBJECTS))[1:]), st.sampled_from(ODD_VALUES), st.sampled_from(["", "---\n"])
)
def test_any_value_in_any_place(folder, path, value, yaml_marker):
    objects = parent = json.loads(json.dumps(OBJECTS))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    assert_handled(folder, yaml_marker + json.dumps(objects))


@settings(max_examples=250)
@given(st.sampled_from(TEXTS), st.integers(0, 4000), st.integers(0, 9), st.sampled_from(ODD_BYTES))
def test_any_damage_to_the_text(folder, text, start, length, patch):
    assert_handled(folder, text[:start] + patch + text[start + length :])
