"""What pods, namespaces and PodGroups say about applications, queues and gangs."""

import json

import pytest

from tests.build import amounts, query
from tests.kube.stage import pod_group, pod_template, provisioning_request
from tests.kube.wire import decode, manifest, pod, table
from tonnage.inputs.manifests import read_manifests
from tonnage.kube.decode import gangs as decode_gangs
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.decode.priorities import group_priorities
from tonnage.kube.wire.gangs import PodTemplate, ProvisioningRequest
from tonnage.kube.wire.kinds import KINDS, VOLCANO_GROUP
from tonnage.kube.wire.schema import parse
from tonnage.model.frozen import FrozenMap
from tonnage.model.pods import PLAIN, GroupRef, Pod, Submission
from tonnage.model.queues import NamespaceQuota

YK = "yunikorn.apache.org/"
UID = "0b5c6f0e-6f0c-4d57-9d0b-0a4f4a1f8c11"
WORKERS = {"name": "workers", "minMember": 2, "minResource": {"cpu": "1", "memory": "1Gi"}}


def spelt(keys):
    return {key.replace("yk/", YK): value for key, value in keys.items()}


def marked(labels=None, annotations=None):
    return pod(metadata={"uid": UID, "labels": spelt(labels or {}), "annotations": spelt(annotations or {})})


def with_groups(groups, parameters=""):
    text = groups if isinstance(groups, str) else json.dumps(groups)
    return marked({}, {"yk/task-groups": text, "yk/schedulingPolicyParameters": parameters})


@table(
    ("labels", "annotations", "wanted"),
    {
        "spark": ({"spark-app-selector": "s", "queue": "Root.Etl"}, {}, {"app_id": "s", "queue": "Root.Etl"}),
        "empty values": ({"yk/app-id": "", "applicationId": "a"}, {"yk/app-id": "a"}, {"app_id": "a"}),
        "one id a namespace": ({"applicationId": "yunikorn-default-autogen"}, {}, {}),
        "unique at admission": (
            {"yk/app-id": "default-uniqueautogen"},
            {},
            {"app_id": f"default-{UID}", "generated_id": True},
        ),
        "unique": ({"yk/app-id": f"default-{UID}"}, {}, {"app_id": f"default-{UID}", "generated_id": True}),
        "a GUID": (
            {},
            {"yk/user.info": '{"user": "007", "groups": ["1a"]}'},
            {"user": "007", "groups": ("1a",)},
        ),
        "no groups": (
            {},
            {"yk/user.info": '{"user": "ada", "groups": null}'},
            {"user": "ada", "groups": ("ada",)},
        ),
        "scheduler-plugins": ({"scheduling.x-k8s.io/pod-group": "g"}, {}, {"pod_group": GroupRef("g")}),
        "volcano": (
            {},
            {
                "scheduling.k8s.io/group-name": "g",
                "scheduling.volcano.sh/queue-name": "q",
                "volcano.sh/task-spec": "ps",
            },
            {"pod_group": GroupRef("g", volcano=True), "queue": "q", "task": "ps"},
        ),
        "provisioning request": (
            {},
            {"autoscaling.x-k8s.io/consume-provisioning-request": "r"},
            {"provisioning_request": "r"},
        ),
        "older provisioning request": (
            {},
            {"cluster-autoscaler.kubernetes.io/consume-provisioning-request": "r"},
            {"provisioning_request": "r"},
        ),
        "spared": ({}, {"yk/allow-preemption": "false"}, {"spared": True}),
        "not spared": ({}, {"yk/allow-preemption": "true"}, {"spared": False}),
        "executor": ({}, {"yk/task-group-name": "spark-executor"}, {"task": "spark-executor"}),
    },
)
def test_a_submission(labels, annotations, wanted):
    assert decode(marked(labels, annotations)).submission == Submission(**wanted)


def test_of_conflicting_values_the_first_is_used_and_the_conflict_named():
    found = decode(
        marked({"applicationId": "c", "yk/queue": "p", "queue": "r"}, {"yk/app-id": "b"})
    ).submission
    assert (found.app_id, found.queue) == ("b", "p")
    assert ['"b" and "c"' in found.faults[0], '"p" and "r"' in found.faults[1]] == [True, True]


@pytest.mark.parametrize("text", ["ada", "[]", '{"user": 1}', '{"groups": ["admins"]}', '{"user": "a\\n"}'])
def test_a_malformed_user_is_nobody(text):
    found = decode(marked({}, {"yk/user.info": text})).submission
    assert (found.user, found.groups, len(found.faults)) == ("nobody", ("nobody",), 1)


def test_task_groups_carry_their_constraints():
    apart = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "w"}}}
    group = WORKERS | {
        "labels": {"app": "w"},
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "topologySpreadConstraints": [apart | {"maxSkew": 1}],
    }
    from_go = {"Name": "head", "MinMember": 1, "MinResource": {"cpu": 2, "memory": "0"}, "Affinity": None}
    found = decode(with_groups([group, from_go], "placeholderTimeoutInSeconds=60  gangSchedulingStyle=Hard"))
    gang = found.submission.gang
    workers, head = gang.groups
    assert (gang.hard, gang.timeout, found.submission.faults) == (True, 60, ())
    assert (workers.min_member, workers.labels, workers.spec.requests) == (2, {"app": "w"}, amounts(1, 1))
    assert (workers.spec.node_selector, workers.spec.tolerations[0].key) == ({"pool": "gpu"}, "gpu")
    assert workers.spec.anti_affinity[0].pods == workers.spec.spread[0].pods == query("w")
    assert (head.name, head.spec.requests) == ("head", amounts(2, 0))


@table(
    ("groups", "cause"),
    {
        "cut off": ("[{", "not a JSON list"),
        "too deep": ('[{"labels":' + "[" * 100_000, "not a JSON list"),
        "no members": ([WORKERS | {"minMember": 0}], "[0].minMember"),
        "no size": ([{"name": "w", "minMember": 1}], "[0].minResource: is missing"),
        "negative": ([WORKERS | {"minResource": {"cpu": "-1"}}], "minResource.cpu: -1 is negative"),
        "pods": ([WORKERS | {"minResource": {"pods": "1"}}], "minResource.pods"),
        "twins": ([WORKERS, WORKERS], "2 groups are named"),
        "toleration": ([WORKERS | {"tolerations": [{"value": "x"}]}], "[0].tolerations[0].key"),
    },
)
def test_malformed_task_groups_make_an_ordinary_pod(groups, cause):
    found = decode(with_groups(groups))
    assert (found.submission.gang, found.spec.unsupported) == (None, ())
    assert cause in found.submission.faults[0]


def test_a_slip_that_leaves_the_gang_clear_is_only_named():
    parameters = "gangSchedulingStyle=hard placeholderTimeoutInSeconds=0"
    found = decode(with_groups([WORKERS | {"nodeSelecter": {}}], parameters)).submission
    assert (found.gang.hard, found.gang.timeout) == (False, 900)
    assert ["nodeSelector" in found.faults[0], "gangSchedulingStyle=hard" in found.faults[1]] == [True, True]


def test_a_placeholder_is_no_member():
    marks = {
        "yk/task-groups": json.dumps([WORKERS]),
        "yk/task-group-name": "workers",
        "yk/placeholder": "true",
    }
    found = decode(marked({"applicationId": "a"}, marks))
    assert found.submission == Submission(app_id="a")
    assert "placeholder" in found.spec.unsupported[0]


def test_equal_submissions_are_one_instance():
    decoder = Decoder()
    first, second = (decoder.decode(KINDS["Pod"], with_groups([WORKERS])).submission for _ in range(2))
    assert first is second
    assert decoder.decode(KINDS["Pod"], marked({"app": "web"})).submission is PLAIN


def test_local_volumes_and_the_preemption_policy():
    volumes = "{name: a, emptyDir: {}}, {name: b, emptyDir: {medium: Memory}}, {name: c, hostPath: {path: /}}"
    spec = decode(pod(f"{{preemptionPolicy: Never, volumes: [{volumes}, {{name: d, secret: {{}}}}]}}")).spec
    assert (spec.local_volumes, spec.preempts) == (("a", "c"), False)


def test_replicas_made_offline_carry_what_their_template_says(tmp_path):
    metadata = {
        "labels": {"applicationId": "default-uniqueautogen"},
        "annotations": spelt({"yk/user.info": "?"}),
    }
    spec = {"containers": [{}], "priorityClassName": "gentle", "schedulerName": "yunikorn"}
    job = manifest("Job", {"spec": {"parallelism": 2, "template": {"metadata": metadata, "spec": spec}}})
    gentle = manifest("PriorityClass", {"value": 5, "preemptionPolicy": "Never"}, "gentle")
    (tmp_path / "job.yaml").write_text(f"# Two.\n{json.dumps(job)}\n---\n{json.dumps(gentle)}")
    read = read_manifests([str(tmp_path)])
    pods = [obj for obj in read.objects if isinstance(obj, Pod)]
    assert [(each.spec.preempts, each.submission.generated_id) for each in pods] == [(False, True)] * 2
    assert pods[0].submission.app_id != pods[1].submission.app_id
    assert any("Job/default/x" in line and "user.info: is malformed" in line for line in read.warnings)


@table(
    ("annotations", "wanted", "ignored"),
    {
        "all": (
            {
                "quota": '{"cpu": "2", "nvidia.com/gpu": 0}',
                "max.cpu": "9",
                "guaranteed": '{"memory": "1Gi"}',
                "maxApps": "3",
            },
            {
                "max": FrozenMap({"cpu": 2000, "nvidia.com/gpu": 0}),
                "guaranteed": amounts(0, 1),
                "max_applications": 3,
            },
            0,
        ),
        "deprecated": ({"max.cpu": "500m", "max.memory": "2Gi"}, {"max": amounts(0.5, 2)}, 0),
        "malformed": ({"quota": "cpu=2", "guaranteed": '{"cpu": "lots"}', "maxApps": "0"}, {}, 3),
    },
)
def test_a_namespace_quota(annotations, wanted, ignored):
    keys = {f"{YK}namespace.{key}": value for key, value in annotations.items()} | {
        f"{YK}parentqueue": "root.a"
    }
    obj, notes = manifest("Namespace", {"metadata": {"annotations": keys}}), []
    assert decode(obj).quota == NamespaceQuota(parent_queue="root.a", **wanted)
    assert Decoder().decode_leniently(KINDS["Namespace"], obj, notes.append) == decode(obj)
    assert len(notes) == ignored


def test_a_priority_class_may_ask_to_be_spared():
    marks = {"metadata": {"annotations": {f"{YK}allow-preemption": "false"}}}
    assert [decode(manifest("PriorityClass", fields)).spared for fields in (marks, {})] == [True, False]


def test_pod_groups():
    plain = decode(pod_group(minMember=3, scheduleTimeoutSeconds=10))
    assert (plain.min_member, plain.timeout, plain.volcano) == (3, 10, False)
    counted = {"cpu": "2", "requests.cpu": "2", "limits.cpu": "4", "count/pods": "2", "pods": "2"}
    volcano = decode(
        pod_group(volcano=True, minTaskMember={"ps": 1, "idle": 0}, minResources=counted, queue="ml")
    )
    assert (volcano.min_task_members, volcano.min_resources, volcano.queue) == (
        {"ps": 1},
        amounts(2, 0),
        "ml",
    )


def test_what_a_volcano_group_asks_in_vain_is_reported():
    group, notes = pod_group(volcano=True, networkTopology={"mode": "hard"}), []
    assert Decoder().decode_leniently(KINDS[VOLCANO_GROUP], group, notes.append).volcano
    assert [note.field for note in notes] == ["spec.networkTopology"]


def test_provisioning_requests():
    template = pod_template(nodeSelector={"pool": "gpu"})

    def joined(*args, **parameters):
        request = parse(ProvisioningRequest, provisioning_request(template, *args, **parameters))
        return decode_gangs.provisioning_request(request, lambda _: parse(PodTemplate, template))

    found = joined(4, noRetry="true")
    assert (found.buys, found.no_retry, found.pod_sets[0].spec.node_selector) == (True, True, {"pool": "gpu"})
    assert joined(1, "check-capacity", processorInstance="another") is None


def test_priorities_are_sorted_and_stay_text():
    found = group_priorities({"priorities": "10:\n  - no\n  - 1.10\n50: ['']\n-5:\n"})
    assert found.levels == ((50, (".*",)), (10, ("no", "1.10")), (-5, ()))


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[",
        "high: [a]",
        "1: a",
        "1: [[a]]",
        "1: [a]\n1: [b]",
        "1: ['(?=a)']",
        '1: ["\\U00110000"]',
        "[" * 9999,
    ],
)
def test_invalid_priorities_filter_nothing(text):
    found = group_priorities({"priorities": text})
    assert (found.levels, found.fault.startswith("data.priorities")) == ((), True)
