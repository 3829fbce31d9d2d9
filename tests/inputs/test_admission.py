from tests.inputs.files import by_name, read, refused, workload
from tests.kube.wire import manifest, pod, table
from tonnage.model.pods import DaemonSet
from tonnage.model.taints import NOT_READY, Effect, Taint, untolerated
from tonnage.model.volumes import AZURE_DISK, StorageClass, VolumeClaim


def limit_range(fields, of="Container"):
    return manifest("LimitRange", f"spec: {{limits: [{{type: {of}, {fields}}}]}}")


def asking(resources, **fields):
    return pod(f"containers: [{{resources: {{{resources}}}}}]", **fields)


DEFAULTS = limit_range("default: {cpu: 2}, defaultRequest: {cpu: 1}")
CPU = {
    "the default request": (DEFAULTS, pod(), 1000),
    "the default limit stands in": (limit_range("default: {cpu: 2}"), pod(), 2000),
    "so does the maximum": (limit_range("max: {cpu: 3}"), pod(), 3000),
    "and last the minimum": (limit_range("min: {cpu: 100m}"), pod(), 100),
    "the container's own limit comes first": (DEFAULTS, asking("limits: {cpu: 4}"), 4000),
    "so does the pod's": (DEFAULTS, pod("resources: {limits: {cpu: 4}}"), 4000),
    "init containers get defaults": (DEFAULTS, pod("initContainers: [{restartPolicy: Always}]"), 2000),
    "so do templates": (DEFAULTS, workload("Job"), 1000),
    "and DaemonSets": (DEFAULTS, workload("DaemonSet"), 1000),
    "another namespace does not": (DEFAULTS, pod(metadata={"namespace": "other"}), None),
    "nor a pod that is already stored": (DEFAULTS, pod(metadata={"uid": "1"}), None),
}


@table(("limits", "obj", "cpu"), CPU)
def test_limit_range_defaults(tmp_path, limits, obj, cpu):
    got = read(tmp_path, obj, limits)
    assert (got.objects[0].spec.requests.get("cpu"), got.warnings) == (cpu, ())


KATA = manifest(
    "RuntimeClass",
    "{overhead: {podFixed: {cpu: 250m}}, scheduling: {nodeSelector: {vm: kata}, tolerations: [{key: kata}]}}",
    "kata",
)
REFUSED = {
    "under the minimum": (
        limit_range("min: {cpu: 1}"),
        asking("requests: {cpu: 500m}"),
        "minimum per container is 1",
    ),
    "over the maximum": (
        limit_range("max: {cpu: 1}"),
        asking("limits: {cpu: 2}"),
        "maximum per container is 1",
    ),
    "no limit under a maximum": (limit_range("max: {cpu: 1}", "Pod"), pod(), "limit is not set"),
    "over the ratio": (
        limit_range("maxLimitRequestRatio: {cpu: 2}"),
        asking("requests: {cpu: 1}, limits: {cpu: 3}"),
        "maximum ratio",
    ),
    "over the default limit": (DEFAULTS, asking("requests: {cpu: 3}"), "above the default limit of 2"),
    "against its runtime": (
        KATA,
        pod("{runtimeClassName: kata, nodeSelector: {vm: other}}"),
        "needs vm=kata",
    ),
}


@table(("rule", "obj", "words"), REFUSED)
def test_a_pod_that_would_be_refused_is_reported_and_waits(tmp_path, rule, obj, words):
    got = read(tmp_path, rule, obj)
    assert words in got.warnings[0]
    assert words in got.objects[0].spec.unsupported[0]


def test_a_claim_that_would_be_refused_is_reported(tmp_path):
    big = claim("storageClassName: a, resources: {requests: {storage: 2Gi}}")
    (warning,) = read(tmp_path, big, limit_range("max: {storage: 1Gi}", "PersistentVolumeClaim")).warnings
    assert "more than the maximum of 1Gi" in warning


CLASSES = [
    manifest("PriorityClass", "{value: 7}", "high"),
    manifest("PriorityClass", "{value: 3, globalDefault: true}", "usual"),
]
PRIORITIES = {
    "a named class": ("priorityClassName: high", 7, 0),
    "the global default": ("{}", 3, 0),
    "a system class": ("priorityClassName: system-node-critical", 2_000_001_000, 0),
    "a number that is already there": ("{priorityClassName: gone, priority: 9}", 9, 0),
    "an absent class, with a warning": ("priorityClassName: gone", 0, 1),
}


@table(("spec", "priority", "warnings"), PRIORITIES)
def test_priority(tmp_path, spec, priority, warnings):
    got = read(tmp_path, pod(spec), *CLASSES)
    assert (got.objects[0].spec.priority, len(got.warnings)) == (priority, warnings)


def test_a_runtime_class_adds_overhead_and_placement(tmp_path):
    got = read(tmp_path, KATA, workload("DaemonSet", pod_spec="runtimeClassName: kata"))
    spec = by_name(got, DaemonSet)["web"].spec
    assert (spec.requests, spec.node_selector) == ({"cpu": 250}, {"vm": "kata"})
    assert not untolerated([Taint("kata", Effect.NO_SCHEDULE)], spec.tolerations)


def test_an_absent_runtime_class_is_a_warning(tmp_path):
    assert "assumed to add no overhead" in read(tmp_path, pod("runtimeClassName: kata")).warnings[0]


def test_pods_get_the_default_tolerations(tmp_path):
    taints = [NOT_READY, Taint(NOT_READY.key, Effect.NO_EXECUTE)]
    assert untolerated(taints, read(tmp_path, pod()).objects[0].spec.tolerations) == [NOT_READY]


def test_a_fault_in_a_rule_is_blamed_on_the_rule(tmp_path):
    error = refused(tmp_path, pod(), limit_range("max: {cpu: lots}"))
    assert (error.obj, error.field) == ("LimitRange/default/x", "spec.limits[0].max.cpu")


def claim(spec=""):
    return manifest("PersistentVolumeClaim", f"spec: {{{spec}}}")


def default_class(name, year):
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
    metadata = {"annotations": annotations, "creationTimestamp": f"{year}-01-01T00:00:00Z"}
    return manifest("StorageClass", {"provisioner": "p", "metadata": metadata}, name)


STORAGE = {
    "the newest default class": ([claim(), default_class("a", 2025), default_class("b", 2026)], "b"),
    "an empty name asks for none": ([claim("storageClassName: ''"), default_class("a", 2025)], ""),
    "a dump without classes has no default": ([claim(), manifest("Node")], ""),
    "bare manifests get AKS's": ([claim()], "default"),
}


@table(("objects", "storage_class"), STORAGE)
def test_the_class_of_a_claim(tmp_path, objects, storage_class):
    assert by_name(read(tmp_path, *objects), VolumeClaim)["x"].storage_class == storage_class


def test_only_the_aks_classes_in_use_are_assumed(tmp_path):
    got = read(tmp_path, claim("storageClassName: managed-csi"))
    assumed = StorageClass(name="managed-csi", provisioner=AZURE_DISK, waits_for_consumer=True)
    assert by_name(got, StorageClass) == {"managed-csi": assumed}
    assert "managed-csi is assumed" in got.warnings[0]


@table(
    ("volume", "bound"), {"a free volume": ("{}", True), "another's": ("{claimRef: {name: other}}", False)}
)
def test_a_new_claim_binds_to_the_volume_it_names(tmp_path, volume, bound):
    got = read(tmp_path, claim("volumeName: x"), manifest("PersistentVolume", f"spec: {volume}"))
    assert by_name(got, VolumeClaim)["x"].bound == bound
