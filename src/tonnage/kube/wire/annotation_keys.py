"""The annotations that carry what a NodeClaim's own fields cannot, and those that are Karpenter's alone."""

PLANNED_PODS = "tonnage.sh/pods"
# The status is a second write, and a claim must hold room from its first.
CAPACITY = "tonnage.sh/expected-capacity"
ALLOCATABLE = "tonnage.sh/expected-allocatable"
ATTACH_LIMITS = "tonnage.sh/expected-attach-limits"
CARRIERS = frozenset({PLANNED_PODS, CAPACITY, ALLOCATABLE, ATTACH_LIMITS})

# Karpenter replaces a node whose hash differs from its own, and lets one with no hash be.
HASHES = frozenset(
    {
        "karpenter.sh/nodepool-hash",
        "karpenter.sh/nodepool-hash-version",
        "karpenter.azure.com/aksnodeclass-hash",
        "karpenter.azure.com/aksnodeclass-hash-version",
        "karpenter.azure.com/in-place-update-hash",
    }
)
