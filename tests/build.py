"""Builders whose defaults hide what a case does not care about."""

from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import HOSTNAME, ZONE
from tonnage.model.nodes import Node
from tonnage.model.pods import AffinityTerm, DaemonSet, Pod, PodQuery, PodSpec, Spread
from tonnage.model.pools import NodePool
from tonnage.model.resources import GIB
from tonnage.model.selectors import Operator, Requirement, equal_to

_POD_FIELDS = set(Pod.__struct_fields__)


def frozen(fields):
    """Turns the dicts and lists of a case into the model's hashable forms."""
    convert = {dict: FrozenMap, list: tuple}
    return {name: convert.get(type(value), lambda same: same)(value) for name, value in fields.items()}


def amounts(cpu, gib, more=None):
    wanted = {"cpu": round(cpu * 1000), "memory": round(gib * GIB), **(more or {})}
    return FrozenMap({name: amount for name, amount in wanted.items() if amount})


def pod(name, cpu=1, gib=0, *, more=None, namespace="default", **fields):
    """Takes the fields of both `Pod` and `PodSpec`."""
    fields = frozen(fields)
    own = {key: fields.pop(key) for key in list(fields) if key in _POD_FIELDS}
    spec = PodSpec(requests=amounts(cpu, gib, more), **{"scheduler_name": "tonnage", **fields})
    return Pod(namespace=namespace, name=name, spec=spec, **own)


def pods(name, count, *args, **fields):
    return [pod(f"{name}-{index}", *args, **fields) for index in range(count)]


def daemon_set(name, cpu=0.1, gib=0, **fields):
    model = pod(name, cpu, gib, **fields)
    return DaemonSet(namespace=model.namespace, name=name, spec=model.spec, labels=model.labels)


def node(name, cpu=4, gib=16, *, zone=1, more=None, labels=None, **fields):
    room = amounts(cpu, gib, {"pods": 110, **(more or {})})
    labels = {HOSTNAME: name, **({ZONE: f"eastus-{zone}"} if zone else {}), **(labels or {})}
    return Node(name=name, labels=FrozenMap(labels), capacity=room, allocatable=room, **frozen(fields))


def pool(name="default", *requirements, **fields):
    return NodePool(name=name, requirements=requirements, **frozen(fields))


def need(key, operator="In", *values):
    return Requirement(key, Operator(operator), tuple(map(str, values)))


def query(app, namespace="default"):
    return PodQuery(equal_to({"app": app}), (namespace,))


def term(app, key=HOSTNAME, weight=0):
    return AffinityTerm(query(app), key, weight)


def spread(app, key=ZONE, max_skew=1, **fields):
    return Spread(query(app), key, max_skew, **fields)
