"""Room that is kept spare for pods that do not exist yet, and what came of asking for it."""

from msgspec import Struct

from tonnage.model.frozen import EMPTY
from tonnage.model.labels import Labels
from tonnage.model.nodes import Condition
from tonnage.model.pods import STAND_IN, Pod, PodSpec

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
MOST_BUFFER_PODS = 10_000
_PREFIX = f"{STAND_IN}buffer:"


class Buffer(Struct, frozen=True, kw_only=True):
    """A CapacityBuffer, joined with the template or the workload that it names."""

    namespace: str
    name: str
    uid: str = ""
    generation: int = 0
    replicas: int = 0
    spec: PodSpec = PodSpec()
    labels: Labels = EMPTY  # Of its pods.
    template: str = ""  # The PodTemplate, if it names one.
    template_generation: int = 0
    fault: Condition | None = None  # Why it asks for nothing.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def pod(self, number: int) -> Pod:
        name = f"{_PREFIX}{self.name}:{number:05}"
        return Pod(namespace=self.namespace, name=name, spec=self.spec, labels=self.labels)

    def pods(self) -> list[Pod]:
        return [self.pod(number) for number in range(self.replicas)]


def buffer_of(pod: Pod | str) -> str:
    """Returns the key of the buffer that a pod, or the pod of this key, belongs to."""
    return (pod if isinstance(pod, str) else pod.key).replace(_PREFIX, "", 1).rpartition(":")[0]


class Headroom(Struct, frozen=True, kw_only=True):
    buffer: Buffer
    seats: tuple[tuple[str, Pod], ...] = ()  # Each pod that has room, after its node, claim or launch.
    ready: int = 0  # How many of them are on nodes that are Ready.
    usd_per_hour: float = 0  # Its share of those nodes' price.
    reason: str = ""  # Why the others have none,
    message: str = ""  # and in words.
