"""Sees to it that the user annotation on a pod, or on the template of pods, names who asked for them."""

import msgspec
from msgspec import Struct

from tonnage.kube.decode.submission import USER_INFO
from tonnage.web.review import Answer, Json, Request, Requester, dig, put
from tonnage.web.settings import ACCESS, Settings

_TEMPLATE = ("spec", "template")
# By API group and kind: the plural, and where the pod template is.
WORKLOADS = {
    ("", "ReplicationController"): ("replicationcontrollers", _TEMPLATE),
    ("apps", "Deployment"): ("deployments", _TEMPLATE),
    ("apps", "ReplicaSet"): ("replicasets", _TEMPLATE),
    ("apps", "StatefulSet"): ("statefulsets", _TEMPLATE),
    ("apps", "DaemonSet"): ("daemonsets", _TEMPLATE),
    ("batch", "Job"): ("jobs", _TEMPLATE),
    ("batch", "CronJob"): ("cronjobs", ("spec", "jobTemplate", *_TEMPLATE)),
}
_STAMP = ("metadata", "annotations", USER_INFO)


class _Stamp(Struct):
    user: str
    groups: tuple[str, ...] | None = None


def stamp_pod(request: Request, settings: Settings) -> Answer:
    written = dig(request.object, *_STAMP)
    if request.old_object is None:
        return _stamp(request, _STAMP, written, settings)
    if written != dig(request.old_object, *_STAMP):
        return Answer(denial=f"The annotation {USER_INFO} of a pod cannot be changed. Leave it as it is.")
    return Answer()


def stamp_workload(request: Request, settings: Settings) -> Answer:
    where = WORKLOADS[request.kind.group, request.kind.kind][1]
    template = dig(request.object, *where)
    if not isinstance(template, dict):
        return Answer()
    path, written = (*where, *_STAMP), dig(template, *_STAMP)
    if request.old_object is None:
        answer = _stamp(request, path, written, settings)
    else:
        answer = _restamp(request, path, template, _mapping(dig(request.old_object, *where)), settings)
    if not (answer.patch and request.kind.kind == "ReplicaSet" and _belongs_to_deployment(request.object)):
        return answer
    # A Deployment knows its ReplicaSet by the template, and would make new ones without end.
    if settings.is_controller(request.user_info):
        return Answer()
    return Answer(
        denial=f"{request.user_info.username} may not write the template of a Deployment's ReplicaSet. "
        f"Change the Deployment or, if this is its controller, add it to {ACCESS}.systemUsers."
    )


def _restamp(request: Request, path: tuple[str, ...], new: Json, old: Json, settings: Settings) -> Answer:
    """Stamps whoever changes a pod template as its user. Any other update must not roll the pods."""
    written, before = dig(new, *_STAMP), dig(old, *_STAMP)
    if written is not None and written != before:
        return _stamp(request, path, written, settings)
    if _without_stamp(new) == _without_stamp(old):
        return Answer() if written == before else _set(request, path, before)
    if written is not None and settings.trusts(request.user_info):
        return Answer()
    return _stamp(request, path, None, settings)


def _stamp(request: Request, path: tuple[str, ...], written: object, settings: Settings) -> Answer:
    requester = request.user_info
    if written is not None:
        named = _user_of(written)
        if settings.trusts(requester):
            example = '{"user": "ana", "groups": ["analysts"]}'
            return Answer(
                denial="" if named else f"The annotation {USER_INFO} is malformed. Write it like {example}."
            )
        # A copy of one's own work passes, with its groups brought up to date.
        if named != requester.username:
            return Answer(
                denial=f"{requester.username} may not set the annotation {USER_INFO} to another user. "
                f"Remove it, or have an administrator add you to {ACCESS}.externalUsers."
            )
    return _set(request, path, _stamp_of(requester))


def _set(request: Request, path: tuple[str, ...], stamp: str) -> Answer:
    if dig(request.object, *path) == stamp:
        return Answer()
    return Answer(patch=(put(request.object or {}, path, stamp),))


def _stamp_of(requester: Requester) -> str:
    return msgspec.json.encode(_Stamp(requester.username, requester.groups)).decode()


def _user_of(written: object) -> str:
    try:
        return msgspec.json.decode(str(written), type=_Stamp).user
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ""


def _without_stamp(template: Json) -> Json:
    metadata = _mapping(template.get("metadata"))
    others = {key: value for key, value in _mapping(metadata.get("annotations")).items() if key != USER_INFO}
    return template | {"metadata": metadata | {"annotations": others}}


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _belongs_to_deployment(obj: Json | None) -> bool:
    owners = dig(obj, "metadata", "ownerReferences")
    return isinstance(owners, list) and any(
        dig(owner, "controller") and dig(owner, "kind") == "Deployment" for owner in owners
    )
