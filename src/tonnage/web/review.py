"""AdmissionReview, as the API server sends it and as it wants it back."""

import base64
from typing import Any

import msgspec
from msgspec import Struct

Json = dict[str, Any]
_MOST_WARNINGS = 15  # The API server passes on only 4,096 characters of them.


class Requester(Struct, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Kind(Struct, frozen=True):
    kind: str
    group: str = ""


class Request(Struct, frozen=True, kw_only=True, rename="camel"):
    uid: str
    kind: _Kind
    operation: str
    namespace: str = ""
    name: str = ""
    user_info: Requester = Requester()
    object: Json | None = None
    old_object: Json | None = None


class _Review(Struct):
    request: Request


class Answer(Struct, frozen=True, kw_only=True):
    denial: str = ""
    patch: tuple[Json, ...] = ()
    warnings: tuple[str, ...] = ()


def read_request(body: bytes) -> Request:
    """Decodes an AdmissionReview's request. Raises ValueError for anything else."""
    try:
        return msgspec.json.decode(body, type=_Review).request
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def write_answer(request: Request, answer: Answer) -> bytes:
    response: Json = {"uid": request.uid, "allowed": not answer.denial}
    if answer.denial:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": answer.denial}
    elif answer.patch:
        patch = base64.b64encode(msgspec.json.encode(answer.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    if answer.warnings:
        response["warnings"] = answer.warnings[:_MOST_WARNINGS]
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)


def dig(value: object, *path: str) -> Any:
    """What lies at the path, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def put(root: Json, path: tuple[str, ...], value: object) -> Json:
    """The JSON Patch operation that sets the path, and makes the mappings that lead to it."""
    present = 0
    while present < len(path) - 1 and isinstance(dig(root, *path[: present + 1]), dict):
        present += 1
    for key in reversed(path[present + 1 :]):
        value = {key: value}
    pointer = "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in path[: present + 1])
    return {"op": "add", "path": pointer, "value": value}
