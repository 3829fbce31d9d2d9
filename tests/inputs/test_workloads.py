from tests.build import need
from tests.inputs.files import by_name, read, refused, workload
from tests.kube.wire import manifest, pod, table
from tonnage.model.pods import Owner
from tonnage.model.volumes import VolumeClaim


def owned_by(kind, name, **labels):
    return {"labels": labels, "ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


WEB = workload("Deployment")
ITS_SET = workload("ReplicaSet", name="set", metadata=owned_by("Deployment", "web"))
HASHED = {"app": "web", "pod-template-hash": "abc"}

NAMES = {
    "one replica by default": ([WEB], "web-0"),
    "no replicas": ([workload("Deployment", "replicas: 0")], ""),
    "a bare ReplicaSet": ([workload("ReplicaSet", "replicas: 2")], "web-0 web-1"),
    "a Deployment's ReplicaSet is not expanded again": ([WEB, ITS_SET], "web-0"),
    "pods are traced through their ReplicaSet": (
        [WEB, ITS_SET, pod(metadata=owned_by("ReplicaSet", "set"))],
        "x",
    ),
    "or by its name": ([WEB, pod(metadata=owned_by("ReplicaSet", "web-abc", **HASHED))], "x"),
    "or by the selector": ([WEB, pod(metadata=owned_by("ReplicaSet", "other", app="web"))], "x"),
    "also without owner references": ([WEB, pod(metadata={"labels": HASHED})], "x"),
    "a canary's pods are not the Deployment's": (
        [WEB, pod(metadata=owned_by("ReplicaSet", "canary-abc", **HASHED))],
        "web-0 x",
    ),
    "nor is a bare pod with its label": ([WEB, pod(metadata={"labels": {"app": "web"}})], "web-0 x"),
    "nor a pod of another namespace": ([WEB, pod(metadata={"labels": HASHED, "namespace": "z"})], "web-0 x"),
    "ordinals may start anywhere": (
        [workload("StatefulSet", "{replicas: 2, ordinals: {start: 5}}")],
        "web-5 web-6",
    ),
    "a taken name loses no pod": (
        [WEB, workload("StatefulSet"), workload("Job"), pod(name="web-job-0")],
        "web-0 web-deployment-0 web-job-0 web-job2-0",
    ),
    "a Job runs no more than it has left": (
        [workload("Job", "{parallelism: 5, completions: 3}", status={"succeeded": 1})],
        "web-0 web-1",
    ),
    "a suspended Job": ([workload("Job", "suspend: true")], ""),
    "a failed Job": ([workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]})], ""),
    "a Job with its pod": ([workload("Job"), pod(metadata=owned_by("Job", "web"))], "x"),
    "a workload that is being deleted": (
        [workload("Deployment", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})],
        "",
    ),
}


@table(("objects", "names"), NAMES)
def test_the_pods_of_workloads_in_either_order(tmp_path, objects, names):
    got = read(tmp_path, *objects)
    assert list(by_name(got)) == names.split()
    assert read(tmp_path, *objects[::-1]) == got


def test_replicas_that_are_not_in_a_dump_are_not_made_up(tmp_path):
    got = read(tmp_path, workload("Deployment", "replicas: 3"), pod(metadata={"labels": HASHED}))
    assert list(by_name(got)) == ["x"]
    assert "spec.replicas: is above the number of its pods" in got.warnings[0]


def test_each_generated_name_is_a_new_object(tmp_path):
    job = workload("Job", metadata={"name": "", "generateName": "migrate-"})
    assert [name[:8] for name in by_name(read(tmp_path, job, job))] == ["migrate-"] * 2


def spread_by(key):
    return f"""topologySpreadConstraints:
        [{{maxSkew: 1, topologyKey: zone, labelSelector: {{}}, matchLabelKeys: [{key}]}}]"""


def test_replicas_share_a_spec_that_knows_their_revision(tmp_path):
    web = workload("Deployment", "replicas: 2", pod_spec=spread_by("pod-template-hash"))
    first, second, _ = read(tmp_path, web).objects
    assert first.spec is second.spec
    assert first.owner == Owner("Deployment", "web")
    assert first.spec.spread[0].pods.selector == (
        need("pod-template-hash", "In", first.labels["pod-template-hash"]),
    )


INDEXED = {
    "a StatefulSet": (
        "StatefulSet",
        "replicas: 2",
        "apps.kubernetes.io/pod-index",
        "controller-revision-hash",
    ),
    "an indexed Job": (
        "Job",
        "{parallelism: 2, completions: 2, completionMode: Indexed}",
        "batch.kubernetes.io/job-completion-index",
        "batch.kubernetes.io/job-name",
    ),
}


@table(("kind", "spec", "index", "shared_label"), INDEXED)
def test_a_pods_own_label_reaches_its_terms(tmp_path, kind, spec, index, shared_label):
    second = by_name(read(tmp_path, workload(kind, spec, pod_spec=spread_by(index))))["web-1"]
    assert second.spec.spread[0].pods.selector == (need(index, "In", "1"),)
    assert second.labels[shared_label].startswith("web")


def test_templates_make_the_claims_that_are_missing(tmp_path):
    database = workload(
        "StatefulSet",
        "{replicas: 2, volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: new}}]}",
        pod_spec="""volumes: [{name: data, persistentVolumeClaim: {claimName: overridden}},
            {name: tmp, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: fast}}}}]""",
    )
    got = read(
        tmp_path, database, manifest("PersistentVolumeClaim", "spec: {storageClassName: old}", "data-web-0")
    )
    assert by_name(got)["web-1"].volume_claims == ("data-web-1", "web-1-tmp")
    classes = {name: claim.storage_class for name, claim in by_name(got, VolumeClaim).items()}
    assert classes == {"data-web-0": "old", "data-web-1": "new", "web-0-tmp": "fast", "web-1-tmp": "fast"}


THREE_DISKS = "volumeClaimTemplates: [&t {metadata: {name: a}, spec: {}}, *t, *t]"
REFUSALS = {
    "too many replicas": ([workload("Deployment", "replicas: 2000000000")], "limit of 500,000"),
    "too many pods": ([workload("Deployment", "replicas: 400000", name) for name in "abc"], "1,200,000 pods"),
    "too many claims": ([workload("StatefulSet", f"{{replicas: 400000, {THREE_DISKS}}}")], "volume claims"),
    "negative replicas": ([workload("Deployment", "replicas: -1")], "spec.replicas"),
    "a selector that misses": ([workload("DaemonSet", "selector: {matchLabels: {a: b}}")], "spec.selector"),
    "a fault behind zero replicas": (
        [workload("Deployment", "replicas: 0", pod_spec="overhead: {cpu: x}")],
        "overhead",
    ),
}


@table(("objects", "words"), REFUSALS)
def test_refusals(tmp_path, objects, words):
    assert words in str(refused(tmp_path, *objects))
