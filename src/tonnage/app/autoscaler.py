"""What a Cluster Autoscaler command line asks for."""

from msgspec import Struct

from tonnage.azure.nodegroups.specs import GroupSpecs
from tonnage.model.group_policy import GroupPolicy


class Autoscaler(Struct, frozen=True, kw_only=True):
    policy: GroupPolicy = GroupPolicy()
    specs: GroupSpecs = GroupSpecs()
    cloud_provider: str = "azure"
    cloud_config: str = ""
    kubeconfig: str = ""
    namespace: str = "kube-system"
    status_config_map_name: str = "cluster-autoscaler-status"
    enable_provisioning_requests: bool = False
    address: tuple[str, int] | None = None
    max_inactivity: float = 10 * 60
    v: int = 0
    logging_format: str = "text"
    leader_elect: bool | None = None  # None: with node groups, where the roles allow it.
    leader_elect_resource_name: str = "tonnage"
    leader_elect_resource_namespace: str = ""  # Empty: `namespace`.
    leader_elect_lease_duration: float = 15
    leader_elect_renew_deadline: float = 10
    leader_elect_retry_period: float = 2
    warnings: tuple[str, ...] = ()

    @property
    def elects(self) -> bool:
        return bool(self.specs) if self.leader_elect is None else self.leader_elect
