"""The manifests that a cluster needs before Tonnage can run in it."""

from pathlib import Path

CRDS = Path(__file__).with_name("manifests") / "crds.yaml"
RBAC = CRDS.with_name("rbac.yaml")


def crds() -> str:
    """Returns the CRDs, for a cluster that does not have Karpenter's own."""
    return CRDS.read_text(encoding="utf-8")


def rbac() -> str:
    """Returns the ServiceAccount kube-system/tonnage and its roles."""
    return RBAC.read_text(encoding="utf-8")
