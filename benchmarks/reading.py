"""Generates a cluster dump, as `kubectl get -o json|yaml` prints one, and times `tonnage plan` on it.

python -m benchmarks.reading [--pods N] [--format json|yaml]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

PODS_A_NODE = PODS_AN_APP = 30
STAMP = "2026-06-01T00:00:00Z"


def node(name: str) -> dict[str, Any]:
    room = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name: str, app: str, host: str) -> dict[str, Any]:
    """Returns a pod with the bulk that real pods carry and Tonnage does not read."""
    container = {
        "name": "app",
        "image": f"example.test/{app}:1.0",
        "env": [{"name": f"SETTING_{number}", "value": "some value"} for number in range(12)],
        "resources": {"requests": {"cpu": "250m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10},
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "uid": name,
            "creationTimestamp": STAMP,
            "labels": {"app": app},
            "ownerReferences": [owner],
        },
        "spec": {"containers": [container], "nodeName": host},
        "status": {
            "phase": "Running",
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": STAMP} for kind in kinds],
            "containerStatuses": [{"name": "app", "ready": True, "state": {"running": {"startedAt": STAMP}}}],
        },
    }


def items(pods: int, as_json: bool) -> Iterator[str]:
    """Yields the dump's items. Each kind is rendered once, as rendering is slower than reading."""

    def render(obj: dict[str, Any]) -> str:
        return textwrap.indent(json.dumps(obj, indent=4), " " * 8) if as_json else yaml.safe_dump([obj])

    node_text, pod_text = render(node("HOST")), render(pod("NAME", "APP", "HOST"))
    nodes = -(-pods // PODS_A_NODE)
    for number in range(nodes):
        yield node_text.replace("HOST", f"node-{number}")
    for number in range(pods):
        text = pod_text.replace("NAME", f"pod-{number}").replace("APP", f"app-{number // PODS_AN_APP}")
        yield text.replace("HOST", f"node-{number % nodes}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--format", choices=["json", "yaml"], default="json")
    args = parser.parse_args()
    as_json = args.format == "json"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"dump.{args.format}")
        with path.open("w") as file:
            file.write('{"apiVersion": "v1", "items": [\n' if as_json else "apiVersion: v1\nitems:\n")
            for place, text in enumerate(items(args.pods, as_json)):
                file.write(f",\n{text}" if as_json and place else text)
            file.write('\n], "kind": "List"}\n' if as_json else "kind: List\n")
        subprocess.run([sys.executable, "-m", "tonnage", "plan", "-f", path], check=True, stdout=sys.stderr)
        size = path.stat().st_size
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = usage.ru_utime + usage.ru_stime
    print(
        f"{size / 2**20:,.0f} MiB of {args.format}: {seconds:.0f} CPU s, {peak / 2**20:,.0f} MiB at the peak"
    )


if __name__ == "__main__":
    main()
