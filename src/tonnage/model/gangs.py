"""Objects that ask for room for several pods at once."""

from enum import StrEnum

from msgspec import Struct

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.pods import GroupRef, TaskGroup
from tonnage.model.resources import Resources

MOST_MEMBERS, MOST_TASKS = 10_000, 100
LONGEST_TIMEOUT = 3600.0


class GroupPhase(StrEnum):
    PENDING = "Pending"
    INQUEUE = "Inqueue"  # Volcano's job controller creates no pod before this.
    RUNNING = "Running"
    OTHER = "Other"


class PodGroup(Struct, frozen=True, kw_only=True):
    """A PodGroup of scheduler-plugins or of Volcano."""

    namespace: str
    name: str
    volcano: bool = False
    uid: str = ""
    min_member: int = 1
    min_task_members: FrozenMap[int] = EMPTY  # By the task that a pod names.
    min_resources: Resources = EMPTY
    timeout: float | None = None
    queue: str = ""  # For members that ask for none.
    phase: GroupPhase = GroupPhase.PENDING

    @property
    def key(self) -> str:
        return GroupRef(self.name, self.volcano).key(self.namespace)


class RequestState(StrEnum):
    """The latest of a ProvisioningRequest's conditions."""

    NEW = "New"
    ACCEPTED = "Accepted"
    PROVISIONED = "Provisioned"
    EXPIRED = "BookingExpired"
    FAILED = "Failed"


class ProvisioningRequest(Struct, frozen=True, kw_only=True):
    """A ProvisioningRequest of a class that Tonnage serves, with its pod templates looked up."""

    namespace: str
    name: str
    uid: str = ""
    generation: int = 0
    buys: bool  # best-effort-atomic-scale-up. Otherwise check-capacity.
    pod_sets: tuple[TaskGroup, ...] = ()
    no_retry: bool = False
    fault: str = ""  # Why it cannot be served as it stands, such as a missing template.
    state: RequestState = RequestState.NEW
    created_at: float | None = None
    provisioned_at: float | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
