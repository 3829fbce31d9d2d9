"""Random clusters as manifests: nodes, storage, and the pods that run there already."""

from random import Random

from tests.decide.fit.differential import pods
from tests.decide.fit.differential.pods import CLAIMS_OF_A_KIND, HOST, NAMESPACES, NODES, RACK, ZONE, ZONES
from tests.kube.wire import manifest

DRIVER = "disk.csi.azure.com"
_RESIDENTS = 22
_RESIDENT_RULES = {
    "host_port": 0.3,
    "extended_resource": 0.15,
    "ephemeral_storage": 0.1,
    "attach_limits": 0.15,
    "read_write_once_pod": 0.15,
    "requests": 0.2,
    "sidecar": 0.04,
    "affinity": 0.1,
    "anti_affinity": 0.04,
    "anti_affinity_label_keys": 0.5,
    "anti_affinity_namespace_selector": 0.3,
    "preferences": 0.1,
}


def _class(name, provisioner, mode="WaitForFirstConsumer", **fields):
    return manifest("StorageClass", {"provisioner": provisioner, "volumeBindingMode": mode, **fields}, name)


def _topologies(*zones):
    return [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}]


# What all the clusters have in common.
FOUNDATION = [
    *(manifest("Namespace", {"metadata": {"labels": labels}}, name) for name, labels in NAMESPACES.items()),
    manifest("RuntimeClass", {"handler": "heavy", "overhead": {"podFixed": pods.OVERHEAD}}, "heavy"),
    _class("anywhere", DRIVER),
    _class("first-zone", DRIVER, allowedTopologies=_topologies("z1")),
    _class("other-zones", DRIVER, allowedTopologies=_topologies("z2", "z3")),
    _class("local", "kubernetes.io/no-provisioner"),
    _class("immediate", DRIVER, "Immediate"),
]


def make(seed):
    rng = Random(seed)
    objects = [each for name in NODES for each in (_node(rng, name), _csi_node(rng, name))]
    objects += [_free_volume(rng, index) for index in range(6)]
    for namespace in NAMESPACES:
        for index in range(CLAIMS_OF_A_KIND):
            objects += _claims(rng, namespace, index)
    return objects + [_resident(rng, f"resident-{index}") for index in range(_RESIDENTS)]


def _node(rng, name):
    optional = {
        ZONE: rng.choice(ZONES),
        RACK: rng.choice(["r1", "r2", ""]),
        "disk": rng.choice(["ssd", "hdd", ""]),
        "generation": rng.choice(["3", "4", "5", "06", "new"]),
    }
    labels = {HOST: name} | {key: value for key, value in optional.items() if rng.random() < 0.88}
    effects = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
    taints = [
        {"key": key, "value": rng.choice(["", "a"]), "effect": rng.choice(effects)}
        for key in pods.TAINT_KEYS
        if rng.random() < 0.17
    ]
    room = {
        "cpu": rng.choice(["1", "2", "3860m", "4", "8", "16"]),
        "memory": rng.choice(["4Gi", "8Gi", "16Gi", "32G"]),
        "ephemeral-storage": rng.choice(["10G", "40G"]),
        "pods": rng.choice(["3", "110", "110", "110", "110"]),
    }
    room |= {
        key: str(rng.randint(0, 3)) for key in ("nvidia.com/gpu", "example.com/fpga") if rng.random() < 0.6
    }
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    spec = {"taints": taints, "unschedulable": rng.random() < 0.1}
    return manifest("Node", {"metadata": {"labels": labels}, "spec": spec, "status": status}, name)


def _csi_node(rng, name):
    limit = {"allocatable": {"count": rng.choice([1, 2, 2, 3, 8])}} if rng.random() < 0.85 else {}
    return manifest("CSINode", {"spec": {"drivers": [{"name": DRIVER, "nodeID": name, **limit}]}}, name)


def _resident(rng, name):
    rules = {rule for rule, chance in _RESIDENT_RULES.items() if rng.random() < chance}
    pod = pods.make(name, rng.random(), rules)
    if rng.random() < 0.12:
        pods.avoid_the_noisy(pod, rng)
    pod["spec"]["nodeName"] = rng.choice(NODES)
    if (fate := rng.random()) < 0.08:
        pod["status"] = {"phase": rng.choice(["Succeeded", "Failed"])}
    elif fate < 0.2:
        pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    return pod


def _only_on(key, values):
    expression = {"key": key, "operator": "In", "values": values}
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}


def _volume(name, labels, phase, **spec):
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], **spec}
    fields = {"metadata": {"labels": labels}, "spec": spec, "status": {"phase": phase}}
    return manifest("PersistentVolume", fields, name)


def _free_volume(rng, index):
    return _volume(
        f"free-{index}",
        {"speed": rng.choice(["fast", "slow"])},
        rng.choice(["Available"] * 6 + ["Released"]),
        storageClassName="local",
        # No two are equal, as kube-scheduler takes the smallest that suits and breaks ties by chance.
        capacity={"storage": f"{rng.choice([5, 10, 20]) * 1024 + index}Mi"},
        accessModes=rng.choice([["ReadWriteOnce"], ["ReadWriteOnce", "ReadOnlyMany"]]),
        volumeMode=rng.choice(["Filesystem"] * 6 + ["Block"]),
        local={"path": "/disk"},
        nodeAffinity=rng.choice([_only_on(HOST, rng.sample(NODES, 2)), _only_on(ZONE, [rng.choice(ZONES)])]),
    )


def _claim(namespace, name, storage_class, size="10Gi", **spec):
    # kube-scheduler parts the pods of a disk that attaches to one node, and we do not. So none is.
    modes = ["ReadWriteOnce" if storage_class == "local" else "ReadWriteMany"]
    spec = {"accessModes": modes, "resources": {"requests": {"storage": size}}, **spec}
    fields = {"metadata": {"namespace": namespace}, "spec": {"storageClassName": storage_class, **spec}}
    return manifest("PersistentVolumeClaim", fields, name)


def _bound(namespace, name, labels=None, mode="ReadWriteMany", **spec):
    handle = f"{namespace}-{name}"
    claim = _claim(namespace, name, "anywhere", volumeName=handle, accessModes=[mode])
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    spec |= {
        "csi": {"driver": DRIVER, "volumeHandle": handle},
        "claimRef": {"namespace": namespace, "name": name},
    }
    return [
        claim,
        _volume(handle, labels or {}, "Pending", storageClassName="anywhere", accessModes=[mode], **spec),
    ]


def _claims(rng, namespace, index):
    zones = rng.sample(ZONES, rng.randint(1, 2))
    selector = rng.choice([{}, {}, {"selector": {"matchLabels": {"speed": "fast"}}}])
    # Sizes differ, as kube-scheduler serves a pod's smallest claim first and breaks ties by chance.
    size = ["4Gi", "10Gi", "11Gi"][index]
    doubtful = _claim(namespace, f"doubtful-{index}", rng.choice(["anywhere", "anywhere", "immediate", ""]))
    if rng.random() < 0.5:
        doubtful["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": rng.choice(NODES)}
    return [
        *_bound(namespace, f"zonal-{index}", nodeAffinity=_only_on(ZONE, zones)),
        *_bound(namespace, f"labelled-{index}", {ZONE: "__".join(zones)}),
        *_bound(namespace, f"sole-{index}", mode="ReadWriteOncePod"),
        *_bound(namespace, f"roaming-{index}"),
        _claim(namespace, f"dynamic-{index}", rng.choice(["anywhere", "first-zone", "other-zones"])),
        _claim(namespace, f"static-{index}", "local", size, **selector),
        *[doubtful] * (rng.random() < 0.85),
    ]
