"""A settled cluster as an API server would store it: full nodes of one NodePool, and the apps on them."""

import itertools
import time
import uuid
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

import yaml
from msgspec import structs

from benchmarks.reading import pod as running_pod
from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.catalog.instance_types import market
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import KINDS
from tonnage.kube.writes import fields
from tonnage.kube.writes.nodes import new_claim, status_patch
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import SCHEDULER_NAME, Pod, PodSpec
from tonnage.model.pools import NodeClass
from tonnage.model.stamps import CLASS_HASH, class_hash
from tonnage.sandbox.hosts import Host, NodeBehaviour
from tonnage.sim.azure.model import Azure
from tonnage.sim.azure.resources import Order
from tonnage.state.view import View

Json = dict[str, Any]

SIZE, POOL = "Standard_D16as_v5", "general"
SETTING = f"""
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata: {{name: default}}
spec: {{imageFamily: AzureLinux}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: {POOL}}}
spec:
  template:
    spec:
      nodeClassRef: {{group: karpenter.azure.com, kind: AKSNodeClass, name: default}}
      expireAfter: Never
      requirements:
        - {{key: kubernetes.io/arch, operator: In, values: [amd64]}}
        - {{key: karpenter.azure.com/sku-family, operator: In, values: [D, E, F]}}
        - {{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}}
  disruption: {{consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 0s}}
"""
# The millicores of the 30 pods on each node. They leave 440 free.
_DAEMONS, _PLACES = (150, 150), (*[250] * 8, *[500] * 14, *[1000] * 6)
PODS_A_NODE = len(_DAEMONS) + len(_PLACES)
_REPLICAS = (2, 3, 3, 6, 6, 12, 30, 60)
_NODES_A_NAMESPACE = 10
_DAY = 24 * 3600


class App(NamedTuple):
    namespace: str
    name: str
    millicores: int
    kind: str = "ReplicaSet"
    spread: bool = False  # Over zones.
    apart: bool = False  # On hosts.

    @property
    def selector(self) -> Json:
        return {"matchLabels": {"app": self.name}}

    def pending(self, number: int) -> Json:
        name = f"{self.name}-{number}"
        pod = running_pod(name, self.name, "")
        metadata, spec = pod["metadata"], pod["spec"]
        del pod["status"], metadata["uid"], metadata["creationTimestamp"], spec["nodeName"]
        metadata["namespace"], metadata["ownerReferences"][0]["kind"] = self.namespace, self.kind
        if self.kind == "StatefulSet":
            metadata["labels"]["statefulset.kubernetes.io/pod-name"] = name
        memory = f"{3 * self.millicores}Mi"
        spec["containers"][0]["resources"] = {"requests": {"cpu": f"{self.millicores}m", "memory": memory}}
        spec["schedulerName"] = "default-scheduler" if self.kind == "DaemonSet" else SCHEDULER_NAME
        if self.spread:
            rule = {"maxSkew": 1, "topologyKey": keys.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [rule | {"labelSelector": self.selector}]
        if self.apart:
            terms = [{"topologyKey": keys.HOSTNAME, "labelSelector": self.selector}]
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return pod

    def running(self, number: int, node: str) -> Json:
        pod = self.pending(number)
        pod["spec"]["nodeName"] = node
        return pod | {"status": running_pod("", "", "")["status"]}


def stored_objects(nodes: int, azure: Azure) -> Iterator[Json]:
    """Makes the cluster's objects, and adds each node's AKS machine to `azure`."""
    born, hosts, model = time.time() - _DAY, [], _model_claim()
    for number in range(nodes):
        host, objects = _machine(model, number, azure, born)
        hosts.append(host)
        yield from (_stored(obj, born) for obj in objects)
    yield from (_stored(obj, born) for obj in _workloads(hosts))


def _stored(obj: Json, born: float) -> Json:
    identity = {"uid": str(uuid.uuid4()), "creationTimestamp": fields.timestamp(born), "generation": 1}
    return obj | {"metadata": identity | obj["metadata"]}


def _model_claim() -> NodeClaim:
    """Returns the NodeClaim that Tonnage itself would create for the pool."""
    node_class, pool = (Decoder().decode(KINDS[doc["kind"]], doc) for doc in yaml.safe_load_all(SETTING))
    assert isinstance(node_class, NodeClass)
    spec = PodSpec(node_selector=FrozenMap({keys.INSTANCE_TYPE: SIZE}))
    view = View([node_class, pool, Pod(namespace="default", name="first", spec=spec)])
    [launch] = plan(view, market(builtin_catalog(), [node_class], "eastus"), 0, Settings()).launches
    stamped = FrozenMap({**launch.claim.annotations, CLASS_HASH: class_hash(node_class)})
    return structs.replace(launch.claim, annotations=stamped, finalized=True, planned_pods=())


def _machine(model: NodeClaim, number: int, azure: Azure, born: float) -> tuple[str, list[Json]]:
    name, zone = f"{POOL}-{number:05}", azure.account.zone_label(1 + number % 3)
    labels = FrozenMap({**model.labels, keys.ZONE: zone})
    order = Order(
        size=SIZE,
        zone=zone,
        tags=FrozenMap(azure.karpenter_tags(POOL, machine_of_claim=name)),
        labels=FrozenMap({**labels, keys.REGISTERED: "true", keys.INITIALIZED: "true"}),
    )
    vm = azure.vms[azure.plant_machine(name, order).vm]
    host = Host(
        vm=vm, behaviour=NodeBehaviour(), region=azure.account.region, address="10.224.0.4", booted_at=0
    )
    host.node_uid = str(uuid.uuid4())
    node = {"apiVersion": "v1", "kind": "Node", **host.node(now=1)}
    node["metadata"]["uid"] = host.node_uid
    node["status"]["nodeInfo"]["kubeletVersion"] = f"v{azure.account.kubernetes_version}"
    bought = structs.replace(model, name=name, labels=labels)
    joined = structs.replace(
        bought,
        provider_id=vm.provider_id,
        node_name=host.name,
        launched_at=born,
        registered_at=born,
        initialized_at=born,
    )
    claim = _stored(new_claim(bought), born)
    return host.name, [node, host.csi_node(), claim | status_patch(claim, bought, joined, born)]


def _workloads(hosts: Sequence[str]) -> Iterator[Json]:
    """Makes the apps. An app's pods lie on neighbouring nodes, whose zones alternate, so its rules hold."""
    rng, serials = Random(0), itertools.count()
    namespaces = [f"team-{number}" for number in range(max(1, len(hosts) // _NODES_A_NAMESPACE))]
    for name in namespaces:
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    for millicores in _DAEMONS:
        agent = App("kube-system", f"agent-{next(serials)}", millicores, "DaemonSet")
        yield _daemon_set(agent)
        yield from itertools.starmap(agent.running, enumerate(hosts))
    for millicores in _PLACES:
        free = iter(hosts)
        while homes := list(itertools.islice(free, rng.choice(_REPLICAS))):
            kind = "StatefulSet" if rng.random() < 0.1 else "ReplicaSet"
            rules = rng.random() < 1 / 3, rng.random() < 0.1
            app = App(rng.choice(namespaces), f"app-{next(serials)}", millicores, kind, *rules)
            yield from itertools.starmap(app.running, enumerate(homes))
            if rng.random() < 1 / 3:
                yield _budget(app, len(homes))


def _daemon_set(app: App) -> Json:
    template = {"metadata": {"labels": {"app": app.name}}, "spec": app.pending(0)["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": app.name, "namespace": app.namespace},
        "spec": {"selector": app.selector, "template": template},
    }


def _budget(app: App, replicas: int) -> Json:
    counts = {"expectedPods": replicas, "currentHealthy": replicas, "desiredHealthy": replicas - 1}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app.name, "namespace": app.namespace},
        "spec": {"selector": app.selector, "maxUnavailable": 1},
        "status": counts | {"observedGeneration": 1, "disruptionsAllowed": 1},
    }
