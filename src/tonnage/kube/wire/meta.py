"""What all kinds share: metadata, conditions and selectors."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

INT32_MAX = 2**31 - 1

Count = Annotated[int, Meta(ge=0, le=INT32_MAX)]
Int32 = Annotated[int, Meta(ge=-INT32_MAX - 1, le=INT32_MAX)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Text = Annotated[str, Meta(pattern=r"(?s).", description="Give it a value")]
Name = Annotated[
    str,
    Meta(
        pattern=r"(?a)^(\w([\w.:-]{0,251}\w)?)?\Z",
        description="Use up to 253 lower-case letters and digits, with only - or . between them",
    ),
]
NamePrefix = Annotated[
    str,
    Meta(pattern=r"(?a)^[\w.:-]{0,253}\Z", description="Use up to 253 lower-case letters, digits, - and ."),
]
TaintEffect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Wire(Struct, frozen=True, rename="camel", gc=False):
    # The fields that Kubernetes has here and Tonnage does not read, so that any other is a mistake.
    # None where a mistake could not change a decision.
    unused: ClassVar[str | None] = ""


class OwnerReference(Wire, frozen=True):
    unused = "blockOwnerDeletion"
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire, frozen=True):
    unused = "managedFields selfLink deletionGracePeriodSeconds clusterName"
    name: Name = ""
    generate_name: NamePrefix = ""
    namespace: Name = ""
    uid: str = ""
    resource_version: str = ""
    generation: Int64 = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def home(self) -> str:
        """The namespace of an object that has one."""
        return self.namespace or "default"

    @property
    def stored(self) -> bool:
        """Whether an API server has defaulted and admitted the object."""
        return bool(self.uid or self.resource_version)

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Manifest(Wire, frozen=True, kw_only=True):
    unused = "apiVersion kind status"
    metadata: Metadata


class Condition(Wire, frozen=True):
    unused = None
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class LabelRequirement(Wire, frozen=True):
    key: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()


class NodeRequirement(Wire, frozen=True):
    key: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class FieldRequirement(Wire, frozen=True):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[FieldRequirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class Taint(Wire, frozen=True):
    unused = "timeAdded"
    key: Text
    effect: TaintEffect
    value: str = ""
