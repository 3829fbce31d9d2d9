"""Persistent volumes, their claims and classes, and how many of them a node can attach."""

from msgspec import Struct

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import Labels
from tonnage.model.selectors import NodeSelector, Selector

AZURE_DISK = "disk.csi.azure.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
READ_WRITE_ONCE, READ_WRITE_ONCE_POD = "ReadWriteOnce", "ReadWriteOncePod"
FILE_SHARES = frozenset(
    (
        "file.csi.azure.com",
        "blob.csi.azure.com",
        "azurelustre.csi.azure.com",
        "nfs.csi.k8s.io",
        "smb.csi.k8s.io",
    )
)
MANY_NODES = frozenset(("ReadWriteMany", "ReadOnlyMany"))


class Attachment(Struct, frozen=True):
    """A volume as attach limits count it. In-tree Azure disks appear under their CSI driver."""

    driver: str
    handle: str


class Volume(Struct, frozen=True, kw_only=True):
    name: str
    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    mode: str = "Filesystem"
    labels: Labels = EMPTY
    # A node must meet each: the node affinity, and what the volume's zone and region labels imply.
    reachable_from: tuple[NodeSelector, ...] = ()
    attachment: Attachment | None = None
    claim: str = ""  # "namespace/name" of the claim that it is bound to or reserved for.
    available: bool = True  # In phase Available (or with no phase yet), and not being deleted.

    @property
    def key(self) -> str:
        return self.name


class VolumeClaim(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    mode: str = "Filesystem"
    selector: Selector = ()
    volume: str = ""
    bound: bool = False  # The binding to `volume` is complete.
    selected_node: str = ""  # Where a scheduler asked for it to be provisioned.
    lost: bool = False
    deleting: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class StorageClass(Struct, frozen=True, kw_only=True):
    name: str
    provisioner: str  # In-tree Azure provisioners appear under their CSI driver.
    waits_for_consumer: bool = False
    allowed_topologies: NodeSelector | None = None
    is_default: bool = False

    @property
    def key(self) -> str:
        return self.name


class CsiNode(Struct, frozen=True):
    name: str
    attach_limits: FrozenMap[int] = EMPTY  # By driver. A driver that is absent has no limit.

    @property
    def key(self) -> str:
        return self.name
