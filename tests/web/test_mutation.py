"""What the end-to-end tests do not reach: each setting, and each odd requester."""

import json

import msgspec
import pytest

from tonnage.kube.decode.submission import USER_INFO
from tonnage.kube.yunikorn.maps import ConfigData, Merged
from tonnage.web.mutation import MIRROR, Routing, mutate
from tonnage.web.review import Request, dig
from tonnage.web.settings import Settings, read_settings
from tonnage.web.webhook import validate

ANA, BO = '{"user":"ana","groups":["staff"]}', '{"user":"bo","groups":["staff"]}'
CONTROLLER = "system:serviceaccount:kube-system:deployment-controller"
DENIED = "denied"


def pod(stamp=None, **spec):
    return {"metadata": {"annotations": {USER_INFO: stamp}} if stamp else {}, "spec": spec}


def workload(stamp=None, image="v1", owned=False):
    owners = [{"kind": "Deployment", "controller": True}] * owned
    return {"metadata": {"ownerReferences": owners}, "spec": {"template": pod(stamp, image=image)}}


def request(kind, new, old=None, user="ana", groups=("staff",), name=""):
    group, _, kind = kind.rpartition("/")
    fields = {
        "uid": "1",
        "name": name,
        "kind": {"group": group, "kind": kind},
        "operation": "UPDATE" if old else "CREATE",
        "userInfo": {"username": user, "groups": groups},
        "object": new,
        "oldObject": old,
    }
    return msgspec.convert(fields, Request)


def settings(**keys):
    sections = {key: "filtering" if key.endswith("Namespaces") else "accessControl" for key in keys}
    data = {f"admissionController.{sections[key]}.{key}": value for key, value in keys.items()}
    return read_settings(Merged(None, ConfigData(data)))


def patched(asked, answer):
    result = json.loads(json.dumps(asked.object))
    for change in answer.patch:
        *above, last = (part.replace("~1", "/") for part in change["path"].split("/")[1:])
        dig(result, *above)[last] = change["value"]
    return result


def update(new, old, **who):
    return request("apps/Deployment", new, old, **who)


STAMPS = {
    "one's own name with groups left out": (request("Pod", pod('{"user":"ana"}')), {}, ANA),
    "a malformed stamp": (request("Pod", pod("ana")), {}, DENIED),
    "a controller": (request("Pod", pod(BO), user=CONTROLLER), {}, BO),
    "a controller that is not trusted": (
        request("Pod", pod(BO), user=CONTROLLER),
        {"trustControllers": "false"},
        DENIED,
    ),
    "an external user": (request("Pod", pod(BO)), {"externalUsers": "^x$, ^ana$"}, BO),
    "an external group": (request("Pod", pod(BO)), {"externalGroups": "^sta"}, BO),
    "an empty list trusts nobody": (
        request("Pod", pod(BO)),
        {"externalUsers": "", "systemUsers": ","},
        DENIED,
    ),
    "an external user's malformed stamp": (request("Pod", pod("{}")), {"externalUsers": "ana"}, DENIED),
    "an external user changes a pod's": (request("Pod", pod(BO), pod(ANA)), {"externalUsers": "ana"}, DENIED),
    "bypass checks nothing": (request("Pod", pod(BO)), {"bypassAuth": "true"}, BO),
    "bypass adds nothing": (request("apps/Deployment", workload()), {"bypassAuth": "true"}, None),
    "an update that drops the stamp": (update(workload(), workload(BO)), {}, BO),
    "an update that drops it and changes the pods": (update(workload(image="v2"), workload(BO)), {}, ANA),
    "an update that names another": (update(workload(BO), workload(ANA)), {}, DENIED),
    "scaling what was never stamped": (update(workload(), workload()), {}, None),
    "a trusted update": (update(workload(BO, "v2"), workload(BO)), {"externalUsers": "ana"}, BO),
    "the ReplicaSet of an old Deployment": (
        request("apps/ReplicaSet", workload(owned=True), user=CONTROLLER),
        {},
        None,
    ),
    "a ReplicaSet that claims a Deployment": (request("apps/ReplicaSet", workload(owned=True)), {}, DENIED),
    "a ReplicaSet of its own": (request("apps/ReplicaSet", workload()), {}, ANA),
}


@pytest.mark.parametrize(("asked", "keys", "wanted"), STAMPS.values(), ids=list(STAMPS))
def test_stamps(asked, keys, wanted):
    answer = mutate(asked, settings(**keys), Routing(), routed=True)
    result = patched(asked, answer)
    stamp = dig(dig(result, "spec", "template") or result, "metadata", "annotations", USER_INFO)
    assert (DENIED if answer.denial else stamp) == wanted


@pytest.mark.parametrize(
    ("named", "routing", "wanted", "warns"),
    [
        ("default-scheduler", Routing(), "tonnage", False),
        ("default-scheduler", Routing("yunikorn"), "yunikorn", False),
        ("yunikorn", Routing(), "yunikorn", False),
        ("yunikorn", Routing(taken_over=frozenset("*")), "yunikorn", False),
        ("yunikorn", Routing(taken_over=frozenset({"yunikorn"})), "tonnage", False),
        ("volcano", Routing(), "volcano", True),
        ("volcano", Routing(taken_over=frozenset("*")), "tonnage", False),
    ],
)
def test_routing(named, routing, wanted, warns):
    asked = request("Pod", pod(schedulerName=named))
    answer = mutate(asked, Settings(), routing, routed=True)
    assert (patched(asked, answer)["spec"]["schedulerName"], bool(answer.warnings)) == (wanted, warns)


@pytest.mark.parametrize(("group", "changes"), [("system:nodes", 0), ("staff", 2)])
def test_only_a_kubelet_has_mirror_pods(group, changes):
    asked = request("Pod", {"metadata": {"annotations": {MIRROR: "1"}}, "spec": {}}, groups=[group])
    assert len(mutate(asked, Settings(), Routing(), routed=True).patch) == changes


def test_bypass_wins_over_process():
    chosen = settings(processNamespaces="^team-,^etl$", bypassNamespaces="-test$")
    assert [name for name in ("team-a", "team-test", "etl", "web") if chosen.routes(name)] == [
        "team-a",
        "etl",
    ]


def test_with_a_fault_in_each_map_either_can_be_mended():
    bad_queues, bad_switch = {"queues.yaml": "["}, {"service.disableGangScheduling": "maybe"}
    for name, own, other in (("configs", bad_queues, bad_switch), ("defaults", bad_switch, bad_queues)):
        asked = request("ConfigMap", {"metadata": {}}, {"metadata": {}, "data": own}, name=f"yunikorn-{name}")
        answer = validate(asked, ConfigData(other))
        assert not answer.denial
        assert "still refused" in answer.warnings[0]


def test_uncovering_a_bad_default_is_denied():
    old = {"metadata": {}, "data": {"queues.yaml": ""}}
    asked = request("ConfigMap", {"metadata": {}}, old, name="yunikorn-configs")
    assert "yunikorn-defaults" in validate(asked, ConfigData({"queues.yaml": "["})).denial


@pytest.mark.parametrize("old", [True, {"metadata": True}, {"metadata": {"annotations": 7}}])
def test_an_old_template_of_the_wrong_shape_counts_as_another(old):
    asked = update(workload(), {"spec": {"template": old}})
    answer = mutate(asked, settings(), Routing(), routed=True)
    assert dig(patched(asked, answer), "spec", "template", "metadata", "annotations", USER_INFO) == ANA
