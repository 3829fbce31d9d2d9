from tests.build import need
from tests.kube.wire import NODE_CLASS_REF, decode, manifest, pool, refusal, table
from tonnage.model.labels import ARCH
from tonnage.model.pools import NodeBudget, NodeClass, NodePool


def requiring(requirement):
    return pool(template=f"requirements: [{{{requirement}}}]")


def budget(fields):
    return pool(f"disruption: {{consolidateAfter: 1m, budgets: [{{{fields}}}]}}")


def overlay(fields):
    return manifest("NodeOverlay", f"spec: {{requirements: [], {fields}}}")


def node_class(fields):
    return manifest("AKSNodeClass", f"spec: {{{fields}}}")


def test_the_models_defaults_are_the_crds():
    assert decode(pool()) == NodePool(name="x")
    assert decode(node_class("")) == NodeClass(name="x")


ALIASED = requiring("key: beta.kubernetes.io/arch, operator: In, values: [arm64, amd64], minValues: 2")
FIELDS = {
    "an alias is rewritten": (ALIASED, "requirements", (need(ARCH, "In", "arm64", "amd64"),)),
    "minValues follows the alias": (ALIASED, "min_values", {ARCH: 2}),
    "a huge limit stays exact": (pool("limits: {cpu: 1E, nodes: 3}"), "limits", {"cpu": 10**21, "nodes": 3}),
    "Never is no expiry": (pool(template="expireAfter: Never"), "expire_after", None),
    "a grace period is in seconds": (
        pool(template="terminationGracePeriod: 1h30m"),
        "termination_grace",
        5400,
    ),
    "a static pool may limit nodes": (pool("{replicas: 0, limits: {nodes: 2}}"), "replicas", 0),
    "another cloud's pool is left alone": (
        pool(template="nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: a}"),
        "node_class",
        "",
    ),
    "a macro is expanded": (
        budget("nodes: '0', schedule: '@daily', duration: 8h, reasons: [Empty]"),
        "budgets",
        (NodeBudget(nodes=0, reasons=("Empty",), schedule="0 0 * * *", duration=8 * 3600),),
    ),
    "an overlay sets a price": (overlay("price: '0.25'"), "usd_per_hour", 0.25),
    "an overlay adds an amount": (overlay("priceAdjustment: '+.5'"), "add_usd_per_hour", 0.5),
    "an overlay adds a percentage": (overlay("priceAdjustment: -30%"), "add_percent", -30),
    "a class sets its disk": (node_class("osDiskSizeGB: 64"), "os_disk_gb", 64),
    "a class may go without GPU drivers": (node_class("gpu: {mode: None}"), "gpu_driver", False),
    "a class may require LocalDNS": (node_class("localDNS: {mode: Required}"), "local_dns", True),
}


@table(("obj", "field", "want"), FIELDS)
def test_fields(obj, field, want):
    assert getattr(decode(obj), field) == want


FAULTS = {
    "an unknown operator": (requiring("key: a, operator: Equals"), "requirements[0].operator", "NotIn"),
    "In without values": (requiring("key: a, operator: In"), "requirements[0].values", "at least one"),
    "Gt with a word": (
        requiring("key: a, operator: Gt, values: [x]"),
        "requirements[0].values",
        "whole number",
    ),
    "an unquoted number": (requiring("key: a, operator: Gt, values: [4]"), "values[0]", "quotes"),
    "too few values": (requiring("key: a, operator: In, values: [x], minValues: 2"), "values", "minValues"),
    "the hostname": (requiring("key: kubernetes.io/hostname, operator: Exists"), "key", "reserved"),
    "the pool's own label": (requiring("key: karpenter.sh/nodepool, operator: Exists"), "key", "pool's name"),
    "a misspelt key": (
        requiring("key: karpenter.azure.com/sku-famly, operator: Exists"),
        "key",
        "sku-family",
    ),
    "a reserved label": (pool(labels={"agentpool": "a"}), "labels.agentpool", "reserved"),
    "days": (pool(template="expireAfter: 30d"), "expireAfter", "no unit for days"),
    "a weight of zero": (pool("weight: 0"), "spec.weight", "1 to 100"),
    "a static pool with a weight": (pool("{replicas: 1, weight: 1}"), "spec.weight", "static"),
    "a static pool with a CPU limit": (pool("{replicas: 1, limits: {cpu: 1}}"), "limits.cpu", "static"),
    "a taint in both lists": (
        pool(template="{taints: [&t {key: a, effect: NoSchedule}], startupTaints: [*t]}"),
        "startupTaints[0]",
        "repeated",
    ),
    "a budget above 100%": (budget("nodes: 101%"), "budgets[0].nodes", "100%"),
    "a schedule alone": (budget("schedule: '@daily'"), "budgets[0]", "both or neither"),
    "a bad hour": (budget("schedule: 0 25 * * *, duration: 1h"), "schedule", "bad hour"),
    "a schedule with seconds": (budget("schedule: 0 0 9 * * *, duration: 1h"), "schedule", "6 fields"),
    "two prices": (overlay("price: '1', priceAdjustment: '+1'"), "spec", "both"),
    "an unsigned adjustment": (overlay("priceAdjustment: 10%"), "priceAdjustment", "signed"),
    "overlaid memory": (overlay("capacity: {memory: 1Gi}"), "capacity.memory", "extended"),
    "too many pods": (node_class("maxPods: 251"), "maxPods", "10 to 250"),
    "FIPS without an image": (node_class("fipsMode: FIPS, imageFamily: Ubuntu2404"), "imageFamily", "FIPS"),
    "swap that the kubelet refuses": (
        node_class("linuxOSConfig: {swapFileSize: 1Gi}"),
        "swapFileSize",
        "failSwapOn",
    ),
    "a tag that Azure refuses": (node_class("tags: {a%: b}"), "tags", "none of"),
}


@table(("obj", "field", "words"), FAULTS)
def test_what_karpenter_refuses_is_refused(obj, field, words):
    error = refusal(obj)
    assert error.field.endswith(field)
    assert words in str(error)


def test_a_claim_tells_its_progress_and_its_pods():
    conditions = [
        {"type": "Launched", "status": "True", "lastTransitionTime": "1970-01-01T00:01:00Z"},
        {"type": "Registered", "status": "Unknown", "lastTransitionTime": "1970-01-01T00:02:00Z"},
    ]
    fields = {
        "metadata": {
            "annotations": {"tonnage.sh/pods": "a/b, a/c"},
            "finalizers": ["karpenter.sh/termination"],
        },
        "spec": {"nodeClassRef": NODE_CLASS_REF, "requirements": []},
        "status": {"providerID": "azure:///vm", "conditions": conditions},
    }
    claim = decode(manifest("NodeClaim", fields))
    assert (claim.launched_at, claim.registered_at, claim.provider_id) == (60, None, "azure:///vm")
    assert (claim.planned_pods, claim.finalized) == (("a/b", "a/c"), True)
