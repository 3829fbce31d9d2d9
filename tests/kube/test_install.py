import yaml

from tonnage.kube import install
from tonnage.kube.autoscaler import AutoscalerObjects
from tonnage.kube.client import preflight

LIMITS = {"minimum": max, "maximum": min, "maxItems": min, "maxLength": min, "maxProperties": min}


def test_the_roles_grant_exactly_what_is_checked_at_the_start():
    objects = yaml.safe_load_all(install.rbac())
    roles = [obj for obj in objects if obj["metadata"]["name"] in ("tonnage", "tonnage-autoscaler")]
    granted = set()
    for rule in (rule for role in roles for rule in role.get("rules", ())):
        for plural, slash, sub in (resource.partition("/") for resource in rule["resources"]):
            name = ".".join(filter(None, [plural, *rule["apiGroups"]])) + slash + sub
            granted |= {
                (name, verb, one) for verb in rule["verbs"] for one in rule.get("resourceNames", [""])
            }
    everything = AutoscalerObjects(priorities=True, provisioning_requests=True)
    assert granted == {
        right[:3] for right in preflight.rights(preflight.Mode(True, True, "yunikorn", everything))
    }


def test_a_mode_asks_only_for_the_rights_that_it_uses():
    def asked(**options):
        rights = preflight.rights(preflight.Mode(karpenter=False, events=False, **options))
        return {(right.target, right.verb) for right in rights}

    assert ("pods/eviction", "create") in asked()
    assert {target for target, _ in asked(autoscaler=AutoscalerObjects()) - asked()} == {
        "nodes",
        *("capacitybuffers.autoscaling.x-k8s.io", "capacitybuffers.autoscaling.x-k8s.io/status"),
        *("podtemplates", "deployments.apps", "replicasets.apps", "statefulsets.apps", "jobs.batch"),
        "configmaps/cluster-autoscaler-status in kube-system",
    }


def narrower(ours, theirs, path):
    """Where our schema would prune, refuse or default differently what theirs accepts."""
    if ours is None:
        yield f"{path} is pruned"
        return
    if ours.get("type") != theirs.get("type") or ours.get("default") != theirs.get(
        "default", ours.get("default")
    ):
        yield f"{path} has another type or default"
    if set(ours.get("required", ())) - set(theirs.get("required", ())):
        yield f"{path} requires more"
    if "enum" in ours and not set(theirs.get("enum", ["any"])) <= set(ours["enum"]):
        yield f"{path} has fewer choices"
    for limit, stricter in LIMITS.items():
        if limit in ours and limit in theirs and stricter(ours[limit], theirs[limit]) != theirs[limit]:
            yield f"{path} has a stricter {limit}"
    if not ours.get("x-kubernetes-preserve-unknown-fields"):
        for name, field in theirs.get("properties", {}).items():
            if path or name in ("spec", "status"):
                yield from narrower(ours.get("properties", {}).get(name), field, f"{path}.{name}")
    for inner in theirs.keys() & {"items", "additionalProperties"}:
        yield from narrower(ours.get(inner), theirs[inner], f"{path}[]")


def test_our_crds_hold_every_version_and_field_of_upstreams(shared):
    def versions(crds):
        return {
            (crd["metadata"]["name"], one["name"]): one for crd in crds for one in crd["spec"]["versions"]
        }

    files = (shared / "data/karpenter-crds").glob("*.yaml")
    ours = versions(yaml.safe_load_all(install.crds()))
    theirs = versions(yaml.load(file.read_text(), yaml.CSafeLoader) for file in files)
    assert ours.keys() == theirs.keys() | {("capacitybuffers.autoscaling.x-k8s.io", "v1beta1")}
    for key, version in theirs.items():
        assert (ours[key]["subresources"], ours[key]["storage"]) == (
            version["subresources"],
            version["storage"],
        )
        schemas = (side["schema"]["openAPIV3Schema"] for side in (ours[key], version))
        assert list(narrower(*schemas, "")) == [], key
