"""Makes the pods that a cluster's controllers would make of the input."""

from collections.abc import Iterator
from itertools import chain, count
from typing import TypeVar

from msgspec.structs import replace

from tonnage.inputs.admission import Admission
from tonnage.inputs.claims import VolumeClaims
from tonnage.inputs.inventory import MAX_PODS, Inventory, digest
from tonnage.inputs.ownership import JOB_NAME, POD_NAME, Ownership
from tonnage.kube.decode import pods as decode
from tonnage.kube.decode.controllers import controller
from tonnage.kube.decode.fields import at, holds
from tonnage.kube.decode.selectors import label_selector
from tonnage.kube.decode.topology import label_keys
from tonnage.kube.wire import pods as wire
from tonnage.kube.wire import workloads
from tonnage.kube.wire.kinds import kind_of
from tonnage.kube.wire.meta import Manifest, Metadata, OwnerReference
from tonnage.kube.wire.workloads import Deployment, Job, ReplicaSet, StatefulSet, Workload
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.pods import TEMPLATE_HASH, Controller, DaemonSet, Pod
from tonnage.model.selectors import matches

P = TypeVar("P", Pod, DaemonSet)

MAX_REPLICAS = 500_000
MAX_CLAIMS = 1_000_000

_TEMPLATE = "spec.template.spec"
_JOB_ENDS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Controllers:
    def __init__(self, inventory: Inventory, claims: VolumeClaims) -> None:
        self._inventory, self._claims = inventory, claims
        self._admission = Admission(inventory)
        self._pods = dict(inventory.stored_pods)

    def pods(self) -> list[Pod]:
        for manifest in self._inventory.all(wire.Pod):
            with self._inventory.reading(manifest):
                pod = self._bare_pod(manifest)
            self._pods[pod.key] = pod
        for workload, replicas in self._wanted():
            with self._inventory.reading(workload):
                self._pods.update((pod.key, pod) for pod in self._replicas(workload, replicas))
        return list(self._pods.values())

    def replicated(self) -> Iterator[Controller]:
        """Yields the Deployments, ReplicaSets and StatefulSets that want pods."""
        inventory = self._inventory
        found = [controller(each) for each in inventory.all(Deployment)]
        found += map(controller, inventory.all(StatefulSet))
        for each in inventory.all(ReplicaSet):
            owner = each.metadata.controller
            parent = f"{each.metadata.home}/{owner.name}" if owner and owner.kind == "Deployment" else ""
            found.append(controller(each, inventory.find(Deployment, parent)))
        return (each for each in found if each.replicas)

    def daemon_sets(self) -> Iterator[DaemonSet]:
        for manifest in self._inventory.all(workloads.DaemonSet):
            with self._inventory.reading(manifest):
                _check_selector(manifest)
                spec, refused = self._admission.admit(manifest.spec.template.spec, manifest, _TEMPLATE)
                template = replace(manifest.spec.template, spec=spec)
                admitted = replace(manifest, spec=replace(manifest.spec, template=template))
                daemon_set = self._inventory.decoder.daemon_set(admitted)
            if manifest.metadata.deletion_timestamp is None:
                yield _with_refusals(daemon_set, refused)

    def _bare_pod(self, manifest: wire.Pod) -> Pod:
        if manifest.metadata.stored or (manifest.spec.node_name and manifest.status.phase):
            spec = manifest.spec
            if spec.priority_class_name:
                spec = self._admission.with_priority(spec, manifest, "spec")
            refused: tuple[str, ...] = ()
        else:
            spec, refused = self._admission.admit(manifest.spec, manifest, "spec")
        pod = _with_refusals(self._inventory.decoder.pod(replace(manifest, spec=spec)), refused)
        if pod.pending:
            self._warn_of_faults(pod, manifest, "metadata")
            self._add_ephemeral_claims(spec, [pod.name], manifest, "spec")
        return pod

    def _wanted(self) -> list[tuple[Workload, int]]:
        """Returns the workloads to expand, and checks every limit before any pod is made."""
        inventory = self._inventory
        # StatefulSets go first, as only their pods' names have a meaning.
        found: list[Workload] = [
            *inventory.all(StatefulSet),
            *inventory.all(Deployment),
            *inventory.all(ReplicaSet),
            *inventory.all(Job),
        ]
        ownership = Ownership(found, self._pods.values())
        wanted, pods, claims = [], len(self._pods), 0
        for workload in found:
            if ownership.managed(workload):
                continue
            with inventory.reading(workload):
                _check_selector(workload)
                replicas, field = _replica_count(workload)
                if present := ownership.pods_of(workload):
                    if present < replicas and not isinstance(workload, Job):
                        problem = "is above the number of its pods in the input, and only those are planned"
                        remedy = "To plan for them all, leave its pods out"
                        inventory.warn(InputError(problem, remedy, field=field), workload)
                    continue
                pods += replicas
                claims += replicas * _claims_per_pod(workload)
                _check_limits(replicas, pods, claims, field)
            # What a server has accepted needs no checking, so its idle workloads are not read further.
            if replicas or not workload.metadata.stored:
                wanted.append((workload, replicas))
        return wanted

    def _replicas(self, workload: Workload, replicas: int) -> Iterator[Pod]:
        spec, refused = self._admission.admit(workload.spec.template.spec, workload, _TEMPLATE)
        shared_labels = workload.spec.template.metadata.labels | _revision_labels(workload)
        claim_templates = workload.spec.volume_claim_templates if isinstance(workload, StatefulSet) else ()
        prefixes = [template.metadata.name for template in claim_templates]
        # A claim template takes the place of a volume of the same name.
        spec = replace(spec, volumes=tuple(volume for volume in spec.volumes if volume.name not in prefixes))
        first = self._decode(workload, spec, shared_labels, refused)
        self._warn_of_faults(first, workload, "spec.template.metadata")
        spec_reads = label_keys(spec)

        names = self._free_names(workload, replicas)
        for ordinal, name in names.items():
            pod, own_labels = first, _own_labels(workload, name, ordinal)
            if spec_reads & own_labels.keys():
                pod = self._decode(workload, spec, shared_labels | own_labels, refused)
            elif own_labels:
                pod = replace(pod, labels=FrozenMap(shared_labels | own_labels))
            if pod.submission.generated_id:  # The template's ID lacks the pod's name.
                pod = replace(pod, submission=replace(pod.submission, app_id=pod.submission.app_id + name))
            claims = (*(f"{prefix}-{name}" for prefix in prefixes), *decode.claim_names(name, spec))
            yield replace(pod, name=name, volume_claims=claims)

        self._add_ephemeral_claims(spec, list(names.values()), workload, _TEMPLATE)
        for position, template in enumerate(claim_templates):
            path = f"spec.volumeClaimTemplates[{position}]"
            if not template.metadata.name:
                raise InputError("is missing", "Give the template a name", field=f"{path}.metadata.name")
            self._claims.add(
                template, [f"{template.metadata.name}-{n}" for n in names.values()], workload, path
            )

    def _decode(
        self, workload: Workload, spec: wire.PodSpec, labels: dict[str, str], refused: tuple[str, ...]
    ) -> Pod:
        owner = OwnerReference(kind=kind_of(workload).name, name=workload.metadata.name, controller=True)
        metadata = Metadata(
            namespace=workload.metadata.home,
            labels=labels,
            annotations=workload.spec.template.metadata.annotations,
            owner_references=(owner,),
        )
        try:
            return _with_refusals(self._inventory.decoder.pod(wire.Pod(spec, metadata=metadata)), refused)
        except InputError as error:
            raise InputError(error.problem, error.remedy, field=f"spec.template.{error.field}") from None

    def _warn_of_faults(self, pod: Pod, source: Manifest, field: str) -> None:
        for fault in pod.submission.faults if pod.is_queued or pod.submission.pod_group else ():
            problem, _, remedy = fault.removesuffix(".").rpartition(". ")
            self._inventory.warn(InputError(problem, remedy, field=field), source)

    def _free_names(self, workload: Workload, replicas: int) -> dict[int, str]:
        """Names pods NAME-0, NAME-1, ... or, if one is taken, NAME-job-0, NAME-job-1, ..."""
        metadata, kind = workload.metadata, kind_of(workload).name.lower()
        start = workload.spec.ordinals.start if isinstance(workload, StatefulSet) else 0
        stems = chain(
            (metadata.name, f"{metadata.name}-{kind}"), (f"{metadata.name}-{kind}{n}" for n in count(2))
        )
        ordinals = range(start, start + replicas)
        stem = next(s for s in stems if not any(f"{metadata.home}/{s}-{n}" in self._pods for n in ordinals))
        return {ordinal: f"{stem}-{ordinal}" for ordinal in ordinals}

    def _add_ephemeral_claims(self, spec: wire.PodSpec, pods: list[str], source: Manifest, path: str) -> None:
        for position, volume in enumerate(spec.volumes):
            if volume.ephemeral:
                names = [f"{pod}-{volume.name}" for pod in pods]
                field = f"{path}.volumes[{position}].ephemeral.volumeClaimTemplate"
                self._claims.add(volume.ephemeral.volume_claim_template, names, source, field)


def _with_refusals(decoded: P, refused: tuple[str, ...]) -> P:
    if not refused:
        return decoded
    return replace(decoded, spec=replace(decoded.spec, unsupported=decoded.spec.unsupported + refused))


def _check_selector(workload: Workload | workloads.DaemonSet) -> None:
    selector = at("spec.selector", label_selector, workload.spec.selector)
    if (
        selector
        and not isinstance(workload, Job)
        and not matches(selector, workload.spec.template.metadata.labels)
    ):
        remedy = "Give the template every label that the selector asks for"
        raise InputError("does not match spec.template.metadata.labels", remedy, field="spec.selector")


def _replica_count(workload: Workload) -> tuple[int, str]:
    """Returns how many pods run at once, and the field that says so."""
    going = workload.metadata.deletion_timestamp is not None
    if not isinstance(workload, Job):
        return 0 if going else workload.spec.replicas, "spec.replicas"
    spec, status = workload.spec, workload.status
    if going or spec.suspend or any(holds(status.conditions, end) for end in _JOB_ENDS):
        left = 0
    elif spec.completions is None:
        left = 0 if status.succeeded else spec.parallelism  # One success ends a work queue.
    else:
        left = max(0, spec.completions - status.succeeded)
    return min(spec.parallelism, left), "spec.parallelism"


def _claims_per_pod(workload: Workload) -> int:
    templated = len(workload.spec.volume_claim_templates) if isinstance(workload, StatefulSet) else 0
    return templated + len(decode.claim_names("", workload.spec.template.spec))


def _check_limits(replicas: int, pods: int, claims: int, field: str) -> None:
    if replicas > MAX_REPLICAS:
        raise InputError(f"{replicas:,} is above the limit of {MAX_REPLICAS:,}", "Lower it", field=field)
    for total, limit, what in ((pods, MAX_PODS, "pods"), (claims, MAX_CLAIMS, "volume claims")):
        if total > limit:
            problem = f"brings the input to {total:,} {what}, above the limit of {limit:,}"
            raise InputError(problem, "Plan fewer workloads at a time", field=field)


def _revision_labels(workload: Workload) -> dict[str, str]:
    name = workload.metadata.name
    match workload:
        case Deployment():
            return {TEMPLATE_HASH: digest((name, workload.spec.template))}
        case StatefulSet():
            return {"controller-revision-hash": f"{name}-{digest(workload.spec.template)}"}
        case Job():
            uid = workload.metadata.uid or digest((workload.metadata.home, name))
            labels = {JOB_NAME: name, "controller-uid": uid}
            return labels | {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    return {}


def _own_labels(workload: Workload, name: str, ordinal: int) -> dict[str, str]:
    if isinstance(workload, StatefulSet):
        return {POD_NAME: name, "apps.kubernetes.io/pod-index": str(ordinal)}
    if isinstance(workload, Job) and workload.spec.completion_mode == "Indexed":
        return {"batch.kubernetes.io/job-completion-index": str(ordinal)}
    return {}
