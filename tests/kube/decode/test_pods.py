from datetime import UTC, datetime

import yaml

from tests.build import need
from tests.kube.wire import decode, manifest, pod, refusal, table
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import KINDS
from tonnage.model.pods import AffinityTerm, Exclusive, NodePreference, Owner, Phase, PodQuery, Spread
from tonnage.model.selectors import NODE_NAME
from tonnage.model.taints import CORDONED, Effect, Taint, Toleration, untolerated
from tonnage.model.volumes import AZURE_DISK, Attachment

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def cpu(amount, more=""):
    return f"{{name: app, resources: {{requests: {{cpu: {amount}}}}}, {more}}}"


def sidecar(amount):
    return cpu(amount, "restartPolicy: Always")


REQUESTS = {
    "containers add up": (f"containers: [{cpu(1)}, {cpu('250m')}]", {"cpu": 1250}),
    "a limit stands for a missing request": (
        "containers: [{resources: {requests: {cpu: 1}, limits: {cpu: 2, nvidia.com/gpu: 1}}}]",
        {"cpu": 1000, "nvidia.com/gpu": 1},
    ),
    "a request of zero is not missing": (
        "containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 2}}}]",
        {},
    ),
    "the largest init container counts": (
        f"{{containers: [{cpu(1)}], initContainers: [{cpu(3)}, {cpu(2)}]}}",
        {"cpu": 3000},
    ),
    "an init container runs beside the sidecars before it": (
        f"{{containers: [{cpu(1)}], initContainers: [{sidecar(1)}, {cpu(3)}]}}",
        {"cpu": 4000},
    ),
    "but not beside those after it": (
        f"{{containers: [{cpu(1)}], initContainers: [{cpu(3)}, {sidecar(1)}]}}",
        {"cpu": 3000},
    ),
    "sidecars run beside the containers": (
        f"{{containers: [{cpu(1)}], initContainers: [{sidecar(2)}]}}",
        {"cpu": 3000},
    ),
    "overhead comes on top of a pod-level request": (
        f"{{containers: [{cpu(1)}], resources: {{requests: {{cpu: 2}}}}, overhead: {{cpu: 250m}}}}",
        {"cpu": 2250},
    ),
    "a pod-level limit stands in only where containers ask for nothing": (
        f"{{containers: [{cpu(1)}], resources: {{limits: {{cpu: 4, memory: 1Ki}}}}}}",
        {"cpu": 1000, "memory": 1024},
    ),
    "bytes are rounded after they are summed": (
        "containers: [&c {resources: {requests: {memory: 400m}}}, *c]",
        {"memory": 1},
    ),
    "millicores are rounded before they are summed": (
        f"containers: [{cpu('100u')}, {cpu('100u')}]",
        {"cpu": 2},
    ),
    "nulls are absent": (
        "{containers: [{resources: {requests: {cpu: null}, limits: null}}], volumes: null}",
        {},
    ),
}


@table(("spec", "requests"), REQUESTS)
def test_requests(spec, requests):
    assert decode(pod(spec)).spec.requests == requests


RESIZES = {
    "a shrinking container holds its old size": (1, "Deferred", 2000),
    "a growing container holds its new size": (3, "Deferred", 3000),
    "a refused resize does not count": (3, "Infeasible", 2000),
}


@table(("asked", "reason", "held"), RESIZES)
def test_resize(asked, reason, held):
    status = {
        "containerStatuses": [yaml.safe_load(cpu(2))],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert decode(pod(f"containers: [{cpu(asked)}]", status=status)).spec.requests == {"cpu": held}


def apart(term):
    return f"affinity: {{podAntiAffinity: {{{REQUIRED}: [{{topologyKey: zone, {term}}}]}}}}"


def finds(*selector, namespaces=("shop",), by_label=None):
    return (AffinityTerm(PodQuery(selector, namespaces, by_label), "zone"),)


FIELDS = {
    "the host network makes container ports host ports": (
        "{hostNetwork: true, containers: [{ports: [{containerPort: 53, protocol: UDP}]}]}",
        "exclusives",
        (Exclusive("port 53/UDP"),),
    ),
    "a sidecar's ports are held, and a plain init container's are not": (
        """initContainers: [{ports: [{hostPort: 1}]}, {restartPolicy: Always,
            ports: [{hostPort: 2, hostIP: 0.0.0.0}, {hostPort: 3, hostIP: 10.0.0.1}]}]""",
        "exclusives",
        (Exclusive("port 2/TCP"), Exclusive("port 3/TCP", "10.0.0.1")),
    ),
    "inline iSCSI and RBD disks are exclusive": (
        "volumes: [{iscsi: {iqn: q, readOnly: true}}, {rbd: {monitors: [m], image: i}}]",
        "exclusives",
        (Exclusive("iSCSI disk q", "", True), Exclusive("RBD image rbd/i", "m")),
    ),
    "an inline Azure disk counts against its CSI driver": (
        "volumes: [{azureDisk: {diskName: d, diskURI: /disks/d}}]",
        "inline_attachments",
        (Attachment(AZURE_DISK, "/disks/d"),),
    ),
    "an empty node term matches nothing, and matchFields reads the name": (
        f"""affinity: {{nodeAffinity: {{{REQUIRED}: {{nodeSelectorTerms:
            [{{}}, {{matchFields: [{{key: metadata.name, operator: In, values: [n1]}}]}}]}}}}}}""",
        "node_affinity",
        ((need(NODE_NAME, "In", "n1"),),),
    ),
    "an empty preference is dropped": (
        f"""affinity: {{nodeAffinity: {{{PREFERRED}: [{{weight: 1, preference: {{}}}},
            {{weight: 2, preference: {{matchExpressions: [{{key: a, operator: Exists}}]}}}}]}}}}""",
        "preferred_nodes",
        (NodePreference((need("a", "Exists"),), 2),),
    ),
    "a null selector value is the empty one": ("nodeSelector: {role: null}", "node_selector", {"role": ""}),
    "a term looks in the pod's own namespace": (apart("labelSelector: {}"), "anti_affinity", finds()),
    "a namespace selector replaces the own namespace": (
        apart("labelSelector: {}, namespaceSelector: {}"),
        "anti_affinity",
        finds(namespaces=(), by_label=()),
    ),
    "label keys are folded in, where the pod has them": (
        apart("labelSelector: {}, matchLabelKeys: [rev, absent], mismatchLabelKeys: [app]"),
        "anti_affinity",
        finds(need("app", "NotIn", "web"), need("rev", "In", "b")),
    ),
    "what the API server folded in stands": (
        apart(
            "labelSelector: {matchExpressions: [{key: rev, operator: In, values: [a]}]},"
            " matchLabelKeys: [rev]"
        ),
        "anti_affinity",
        finds(need("rev", "In", "a")),
    ),
    "spread keeps its policies": (
        """topologySpreadConstraints: [{maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule,
            minDomains: 3, nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor,
            labelSelector: {}, matchLabelKeys: [rev]}]""",
        "spread",
        (Spread(PodQuery((need("rev", "In", "b"),), ("shop",)), "zone", 2, 3, False, True),),
    ),
    "spread under an empty selector counts no pod": (
        """topologySpreadConstraints:
            [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}}]""",
        "preferred_spread",
        (Spread(PodQuery(None, ("shop",)), "zone", 1),),
    ),
    "Equal is the default operator of a toleration": (
        "tolerations: [{key: a}, {operator: Exists, effect: NoExecute}]",
        "tolerations",
        (Toleration("a", ""), Toleration("", None, Effect.NO_EXECUTE)),
    ),
    "what cannot be honoured is named": (
        "{resourceClaims: [{name: gpu}], tolerations: [{key: sla, operator: Near, value: '9'}]}",
        "unsupported",
        ("spec.resourceClaims", "spec.tolerations[0].operator (Near)"),
    ),
    "gates are kept": ("schedulingGates: [{name: quota}]", "gates", ("quota",)),
}


@table(("spec", "field", "want"), FIELDS)
def test_spec(spec, field, want):
    metadata = {"namespace": "shop", "labels": {"app": "web", "rev": "b"}}
    assert getattr(decode(pod(spec, metadata=metadata)).spec, field) == want


FAULTS = {
    "a bad quantity": (
        f"containers: [{cpu(1)}, {cpu('lots')}]",
        "containers[1].resources.requests.cpu",
        "500m",
    ),
    "a request above its limit": (
        "containers: [{resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]",
        "containers[0].resources.requests.cpu",
        "raise the limit",
    ),
    "a misspelt resource": (
        "containers: [{resources: {limits: {memroy: 1Gi}}}]",
        "containers[0].resources.limits.memroy",
        "Write memory",
    ),
    "an unquoted label value": ("nodeSelector: {spot: true}", "nodeSelector.spot", "quotes"),
    "a quoted number": ("priority: '5'", "priority", "Remove the quotes"),
    "a mapping for a list": ("tolerations: {key: a}", "tolerations", '"- "'),
    "an unknown effect": ("tolerations: [{key: a, effect: NoSched}]", "tolerations[0].effect", "NoSchedule"),
    "a toleration of no key": ("tolerations: [{value: a}]", "tolerations[0].key", "Exists"),
    "a misspelt required field": (
        "topologySpreadConstraints: [{maxSkew: 1, topologykey: zone}]",
        "topologySpreadConstraints[0].topologyKey",
        'Rename "topologykey"',
    ),
    "In without values": (
        apart("labelSelector: {matchExpressions: [{key: a, operator: In}]}"),
        f"affinity.podAntiAffinity.{REQUIRED}[0].labelSelector.matchExpressions[0].values",
        "at least one",
    ),
    "no containers": ("containers: []", "containers", "Add a container"),
}


@table(("spec", "field", "remedy"), FAULTS)
def test_a_fault_names_its_field_and_remedy(spec, field, remedy):
    error = refusal(pod(spec))
    assert error.field == f"spec.{field}"
    assert remedy in error.remedy


def test_a_running_pod_keeps_its_state():
    metadata = {
        "creationTimestamp": "1970-01-01T01:01:00+01:00",
        "annotations": {"karpenter.sh/do-not-disrupt": "true", "checksum": "abc"},
        "ownerReferences": [{"kind": "Other", "name": "o"}, {"kind": "Job", "name": "j", "controller": True}],
    }
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastProbeTime": None}]}
    volumes = """[{persistentVolumeClaim: {claimName: data}},
        {name: tmp, ephemeral: {volumeClaimTemplate: {spec: {}}}}]"""
    got = decode(pod(f"{{nodeName: n1, volumes: {volumes}}}", metadata=metadata, status=status))
    assert (got.key, got.node_name, got.phase, got.ready) == ("default/x", "n1", Phase.RUNNING, True)
    assert (got.created_at, got.owner, got.volume_claims) == (60, Owner("Job", "j"), ("data", "x-tmp"))
    assert got.annotations == {"karpenter.sh/do-not-disrupt": "true"}


def test_a_time_may_already_be_a_datetime():
    parsed = pod(metadata={"creationTimestamp": datetime(1970, 1, 1, 0, 1, tzinfo=UTC)})
    assert Decoder().decode(KINDS["Pod"], parsed).created_at == 60


def test_a_mirror_pod_belongs_to_its_node():
    assert decode(
        pod("nodeName: n1", metadata={"annotations": {"kubernetes.io/config.mirror": "a"}})
    ).is_daemon


@table("host_network", {"on the pod network": False, "on the host network": True})
def test_a_daemon_set_has_its_controllers_tolerations(host_network):
    template = {"spec": {"containers": [{}], "hostNetwork": host_network}}
    spec = decode(manifest("DaemonSet", {"spec": {"template": template}})).spec
    no_network = Taint("node.kubernetes.io/network-unavailable", Effect.NO_SCHEDULE)
    assert untolerated([CORDONED, no_network], spec.tolerations) == ([] if host_network else [no_network])
