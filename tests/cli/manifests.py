"""Manifests for the command's tests."""


def pod(name, cpu="1", namespace="default", **spec):
    container = {"name": "app", "image": "example.test/app", "resources": {"requests": {"cpu": cpu}}}
    metadata = {"name": name, "namespace": namespace}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container], **spec},
    }


def node(name, cpu="2", labels=None):
    status = {"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "110"}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "status": status,
    }


def pool(name="default", *requirements, **spec):
    reference = {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"}
    template = {
        "spec": {"nodeClassRef": reference, "requirements": list(requirements), "expireAfter": "Never"}
    }
    disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}
    spec = {"template": template, "disruption": disruption, **spec}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


NODE_CLASS = {
    "apiVersion": "karpenter.azure.com/v1beta1",
    "kind": "AKSNodeClass",
    "metadata": {"name": "default"},
    "spec": {},
}
CATALOG = """name,family,vcpus,memory_mib,gpus,arch,usd_per_hour
Standard_D2s_v5,standardDSv5Family,2,8192,0,amd64,0.1
Standard_D4s_v5,standardDSv5Family,4,16384,0,amd64,0.2
Standard_D8s_v5,standardDSv5Family,8,32768,0,amd64,0.4
"""
