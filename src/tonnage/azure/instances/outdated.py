"""Finds the nodes that have drifted from the cluster's settings, by AKS's word or by identity."""

from collections.abc import Iterable

from tonnage.azure.instances.observed import ObservedVm
from tonnage.azure.settings import AzureSettings
from tonnage.model.nodes import DRIFTED, Condition, Node, NodeClaim

_IDENTITY_LABEL = "kubernetes.azure.com/kubelet-identity-client-id"
# On a claim: the identity that was configured at its launch. A replacement would be no different.
_LAUNCHED_UNDER = "tonnage.sh/kubelet-identity"


def identity_marks(settings: AzureSettings) -> dict[str, str]:
    return {_LAUNCHED_UNDER: settings.kubelet_identity} if settings.kubelet_identity else {}


def outdated(
    joined: Iterable[tuple[NodeClaim, Node]], machines: Iterable[ObservedVm], settings: AzureSettings
) -> dict[str, Condition]:
    by_vm = {machine.provider_id.lower(): machine for machine in machines}
    wanted, found = settings.kubelet_identity, {}
    for claim, node in joined:
        machine, has = by_vm.get(claim.provider_id.lower()), node.labels.get(_IDENTITY_LABEL, "").lower()
        if machine and machine.drift:
            message = f"AKS wants it made anew: {machine.drift}"
            found[claim.name] = Condition(DRIFTED, True, "ClusterConfigDrift", message)
        elif not machine and has and wanted and wanted not in (has, claim.annotations.get(_LAUNCHED_UNDER)):
            message = f"its kubelet has the identity {has}, not {wanted}"
            found[claim.name] = Condition(DRIFTED, True, "KubeletIdentityDrift", message)
    return found
