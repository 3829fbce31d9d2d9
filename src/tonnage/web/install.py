"""The manifests that put the webhook in front of a cluster."""

import base64
from collections.abc import Iterator
from urllib.parse import urlsplit

import yaml
from msgspec import Struct

from tonnage.kube.decode.submission import USER_INFO
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS
from tonnage.model.pods import SCHEDULER_NAME, YUNIKORN
from tonnage.model.queues import OPT_IN_LABEL, OPT_IN_VALUE
from tonnage.web.mutation import KUBELETS, MIRROR
from tonnage.web.review import Json
from tonnage.web.stamping import WORKLOADS
from tonnage.web.tls import issue
from tonnage.web.webhook import HEALTH, MUTATE, VALIDATE

NAME = "tonnage-webhook"
_PORT = 9089
_TLS_FOLDER = "/etc/tonnage/tls"
_ADMISSION, _RBAC = "admissionregistration.k8s.io/v1", "rbac.authorization.k8s.io/v1"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_LABELS = {"app.kubernetes.io/name": NAME}


class Installation(Struct, frozen=True, kw_only=True):
    namespace: str
    queue_namespace: str
    url: str = ""  # Of a webhook outside the cluster. Otherwise a Service leads to it.
    image: str = ""  # With one, there is a Deployment.
    certificate: str = ""  # Of cert-manager. Otherwise one is made.
    also_trusted: bytes = b""
    guards_others: bool = False

    @property
    def exempt(self) -> list[str]:
        """Where Tonnage's own pods are, which must be able to start while it is down."""
        return sorted({"kube-system", self.namespace})


def manifests(plan: Installation) -> str:
    """Returns the manifests as YAML. The registrations come last, so that what they call exists first."""
    objects, bundle = list(_access(plan)), ""
    if not plan.certificate:
        issued = issue([urlsplit(plan.url).hostname or f"{NAME}.{plan.namespace}.svc"])
        files = {"ca.crt": issued.authority, "tls.crt": issued.cert, "tls.key": issued.key}
        data = {name: base64.b64encode(pem).decode() for name, pem in files.items()}
        objects.append(_object("v1", "Secret", plan.namespace, type="kubernetes.io/tls", data=data))
        bundle = base64.b64encode(issued.authority + plan.also_trusted).decode()
    if not plan.url:
        ports = [{"name": "https", "port": 443, "targetPort": _PORT}]
        objects.append(_object("v1", "Service", plan.namespace, spec={"selector": _LABELS, "ports": ports}))
    if plan.image:
        objects += _workload(plan)
    objects += _registrations(plan, bundle)
    if plan.guards_others:
        objects += _guard(plan)
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _object(api_version: str, kind: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": NAME, "labels": _LABELS} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _access(plan: Installation) -> Iterator[Json]:
    yield _object("v1", "ServiceAccount", plan.namespace)
    maps = {
        "resources": ["configmaps"],
        "resourceNames": [CONFIGS, DEFAULTS],
        "verbs": ["get", "list", "watch"],
    }
    namespaces = {"resources": ["namespaces"], "verbs": ["list", "watch"]}
    yield _object(_RBAC, "ClusterRole", rules=[{"apiGroups": [""], **rule} for rule in (maps, namespaces)])
    yield _object(
        _RBAC,
        "ClusterRoleBinding",
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": NAME},
        subjects=[{"kind": "ServiceAccount", "name": NAME, "namespace": plan.namespace}],
    )


def _workload(plan: Installation) -> Iterator[Json]:
    files = [f"--cert={_TLS_FOLDER}/tls.crt", f"--key={_TLS_FOLDER}/tls.key"]
    container = {
        "name": "webhook",
        "image": plan.image,
        "command": ["tonnage", "webhook"],
        "args": [*files, f"--address=:{_PORT}", f"--queue-namespace={plan.queue_namespace}"],
        "readinessProbe": {"httpGet": {"path": HEALTH, "port": _PORT, "scheme": "HTTPS"}, "periodSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},  # Until the Service no longer leads here.
        "resources": {"requests": {"cpu": "50m", "memory": "192Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "tls", "mountPath": _TLS_FOLDER, "readOnly": True}],
    }
    selector = {"matchLabels": _LABELS}
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "topologySpreadConstraints": [spread | {"labelSelector": selector}],
        "containers": [container],
        "volumes": [{"name": "tls", "secret": {"secretName": NAME}}],
    }
    template = {"metadata": {"labels": _LABELS}, "spec": pod}
    yield _object(
        "apps/v1",
        "Deployment",
        plan.namespace,
        spec={"replicas": 2, "selector": selector, "template": template},
    )
    yield _object(
        "policy/v1", "PodDisruptionBudget", plan.namespace, spec={"maxUnavailable": 1, "selector": selector}
    )


def _stamp_in(obj: str) -> str:
    return f"{obj}.metadata.?annotations[?'{USER_INFO}']"


def _rule(group: str, *resources: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": list(resources),
    }


def _namespaces(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator, "values": list(values)}


def _registrations(plan: Installation, bundle: str) -> Iterator[Json]:
    def hook(name: str, path: str, policy: str, rule: Json, namespaces: list[Json], when: str) -> Json:
        service = {"name": NAME, "namespace": plan.namespace, "path": path}
        target: Json = {"url": plan.url.rstrip("/") + path} if plan.url else {"service": service}
        return {
            "name": f"{name}.tonnage.sh",
            "clientConfig": target | ({"caBundle": bundle} if bundle else {}),
            "rules": [rule],
            "namespaceSelector": {"matchExpressions": namespaces},
            "matchConditions": [{"name": "concerns-tonnage", "expression": when}],
            "failurePolicy": policy,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    # The conditions let routine writes, such as scaling or a finalizer's removal, pass while it is down.
    opted_in = [
        _namespaces(OPT_IN_LABEL, "In", OPT_IN_VALUE),
        _namespaces(_NAMESPACE_NAME, "NotIn", *plan.exempt),
    ]
    mirror = (
        f"object.metadata.?annotations[?'{MIRROR}'].hasValue() && '{KUBELETS}' in request.userInfo.groups"
    )
    when = f"oldObject == null ? !({mirror}) : {_stamp_in('object')} != {_stamp_in('oldObject')}"
    mutating = [hook("pods", MUTATE, "Fail", _rule("", "pods", "pods/status"), opted_in, when)]
    for (group, _), (plural, path) in WORKLOADS.items():
        template = ".".join(path)
        when = f"oldObject == null || object.{template} != oldObject.{template}"
        mutating.append(hook(plural, MUTATE, "Fail", _rule(group, plural), opted_in, when))
    home = [_namespaces(_NAMESPACE_NAME, "In", plan.queue_namespace)]
    when = f"object.metadata.name in ['{CONFIGS}', '{DEFAULTS}']"
    validating = [hook("queues", VALIDATE, "Ignore", _rule("", "configmaps"), home, when)]
    for kind, hooks in (("Mutating", mutating), ("Validating", validating)):
        registration = _object(_ADMISSION, f"{kind}WebhookConfiguration", webhooks=hooks)
        if plan.certificate:
            source = f"{plan.namespace}/{plan.certificate}"
            registration["metadata"]["annotations"] = {"cert-manager.io/inject-ca-from": source}
        yield registration


def _guard(plan: Installation) -> Iterator[Json]:
    """Yields a policy against user annotations in other namespaces, which needs no running webhook."""
    stamp, before = _stamp_in("object"), _stamp_in("oldObject")
    others = [
        _namespaces(OPT_IN_LABEL, "NotIn", OPT_IN_VALUE),
        _namespaces(_NAMESPACE_NAME, "NotIn", *plan.exempt),
    ]
    queued = f"object.spec.schedulerName in ['{SCHEDULER_NAME}', '{YUNIKORN}']"
    check = {
        "expression": f"oldObject == null ? !{stamp}.hasValue() : {stamp} == {before}",
        "message": f"The annotation {USER_INFO} is only accepted in a namespace with the label "
        f"{OPT_IN_LABEL}={OPT_IN_VALUE}. Remove it, or label the namespace.",
        "reason": "Forbidden",
    }
    policy = {
        "matchConstraints": {
            "resourceRules": [_rule("", "pods", "pods/status")],
            "namespaceSelector": {"matchExpressions": others},
        },
        "matchConditions": [{"name": "queued", "expression": queued}],
        "validations": [check],
    }
    yield _object(_ADMISSION, "ValidatingAdmissionPolicy", spec=policy)
    yield _object(
        _ADMISSION,
        "ValidatingAdmissionPolicyBinding",
        spec={"policyName": NAME, "validationActions": ["Deny"]},
    )
