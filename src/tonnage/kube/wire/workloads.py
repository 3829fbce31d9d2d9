"""The controllers that make pods."""

from typing import Literal

from tonnage.kube.wire.meta import Condition, Count, LabelSelector, Manifest, Metadata, Wire
from tonnage.kube.wire.pods import PodSpec, VolumeClaimTemplate


class PodTemplate(Wire, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class TemplatedSpec(Wire, frozen=True):
    template: PodTemplate
    selector: LabelSelector | None = None


class ReplicatedSpec(TemplatedSpec, frozen=True):
    unused = "minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit strategy"
    replicas: Count = 1


class RollingUpdate(Wire, frozen=True):
    unused = "maxUnavailable"
    max_surge: int | str = "25%"


class Strategy(Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(ReplicatedSpec, frozen=True):
    unused = "minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit"
    strategy: Strategy = Strategy()


class Deployment(Manifest, frozen=True):
    spec: DeploymentSpec


class ReplicaSet(Manifest, frozen=True):
    spec: ReplicatedSpec


class Ordinals(Wire, frozen=True):
    start: Count = 0


class StatefulSetSpec(TemplatedSpec, frozen=True):
    unused = """minReadySeconds persistentVolumeClaimRetentionPolicy podManagementPolicy revisionHistoryLimit
        serviceName updateStrategy"""
    replicas: Count = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()


class StatefulSet(Manifest, frozen=True):
    spec: StatefulSetSpec


class JobSpec(TemplatedSpec, frozen=True):
    unused = """activeDeadlineSeconds backoffLimit backoffLimitPerIndex managedBy manualSelector
        maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy ttlSecondsAfterFinished"""
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    suspend: bool = False


class JobStatus(Wire, frozen=True):
    unused = None
    succeeded: Count = 0
    conditions: tuple[Condition, ...] = ()


class Job(Manifest, frozen=True):
    spec: JobSpec
    status: JobStatus = JobStatus()


class DaemonSetSpec(TemplatedSpec, frozen=True):
    unused = "minReadySeconds revisionHistoryLimit updateStrategy"


class DaemonSet(Manifest, frozen=True):
    spec: DaemonSetSpec


Workload = Deployment | ReplicaSet | StatefulSet | Job
