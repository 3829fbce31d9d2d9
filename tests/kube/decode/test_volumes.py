from tests.build import need
from tests.kube.wire import decode, manifest, table
from tonnage.model.labels import REGION, ZONE
from tonnage.model.selectors import matches
from tonnage.model.volumes import AZURE_DISK, Attachment

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"

REACH = {
    "the same zone": ({ZONE: "a"}, {ZONE: "a"}, True),
    "another zone": ({ZONE: "a"}, {ZONE: "b"}, False),
    "one of a list of zones": ({ZONE: "a__b"}, {ZONE: "b"}, True),
    "a node with no zone or region": ({ZONE: "a"}, {}, True),
    "a node with only a region": ({ZONE: "a"}, {REGION: "r"}, False),
    "a beta label and a stable node": ({BETA_ZONE: "a"}, {ZONE: "a"}, True),
    "a stable label and a beta node": ({ZONE: "a"}, {BETA_ZONE: "a"}, False),
    "zone and region must both agree": ({ZONE: "a", REGION: "r"}, {ZONE: "a", REGION: "s"}, False),
    "a malformed list is ignored": ({ZONE: "a__"}, {ZONE: "b"}, True),
}


@table(("labels", "node", "reachable"), REACH)
def test_zone_labels(labels, node, reachable):
    volume = decode(manifest("PersistentVolume", {"metadata": {"labels": labels}, "spec": {}}))
    assert all(any(matches(term, node) for term in terms) for terms in volume.reachable_from) == reachable


PV, PVC = "PersistentVolume", "PersistentVolumeClaim"
FIELDS = {
    "an in-tree disk is migrated": (
        PV,
        "spec: {azureDisk: {diskURI: /d}}",
        "attachment",
        Attachment(AZURE_DISK, "/d"),
    ),
    "a CSI volume is known by its handle": (
        PV,
        "spec: {csi: {driver: d, volumeHandle: h}}",
        "attachment",
        Attachment("d", "h"),
    ),
    "a volume names its claim": (PV, "spec: {claimRef: {namespace: a, name: b}}", "claim", "a/b"),
    "a released volume is not available": (PV, "{spec: {}, status: {phase: Released}}", "available", False),
    "naming a volume does not bind a claim": (PVC, "spec: {volumeName: v}", "bound", False),
    "the controller's annotation does": (
        PVC,
        "{spec: {volumeName: v}, metadata: {annotations: {pv.kubernetes.io/bind-completed: 'yes'}}}",
        "bound",
        True,
    ),
    "the beta annotation wins over the class field": (
        PVC,
        "{spec: {storageClassName: a},"
        " metadata: {annotations: {volume.beta.kubernetes.io/storage-class: b}}}",
        "storage_class",
        "b",
    ),
    "a claim has a size": (PVC, "spec: {resources: {requests: {storage: 1Ki}}}", "size_bytes", 1024),
    "an in-tree provisioner is migrated": (
        "StorageClass",
        "provisioner: kubernetes.io/azure-disk",
        "provisioner",
        AZURE_DISK,
    ),
    "allowed topologies are alternatives": (
        "StorageClass",
        "{provisioner: p, allowedTopologies: [{matchLabelExpressions: [{key: z, values: [b, a]}]}]}",
        "allowed_topologies",
        ((need("z", "In", "a", "b"),),),
    ),
    "a driver without a count has no limit": (
        "CSINode",
        "spec: {drivers: [{name: a, allocatable: {count: 8}}, {name: b}]}",
        "attach_limits",
        {"a": 8},
    ),
    "a node may have no drivers": ("CSINode", "spec: {drivers: null}", "attach_limits", {}),
}


@table(("kind", "fields", "field", "want"), FIELDS)
def test_storage_objects(kind, fields, field, want):
    assert getattr(decode(manifest(kind, fields)), field) == want
