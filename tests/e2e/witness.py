"""Follows every change to pods, nodes and claims, so that a test can speak of every moment."""

import asyncio
import contextlib
import json
from collections import Counter

from tests.e2e.world import CLAIMS, NODES, PODS, conditions
from tonnage.kube.informers.watch import Watcher
from tonnage.model.taints import DISRUPTED


def is_closed(node):
    return any(taint["key"] == DISRUPTED.key for taint in node["spec"].get("taints", ()))


def _is_leaving(obj):
    return "deletionTimestamp" in obj["metadata"]


def _app(pod):
    return pod["metadata"].get("labels", {}).get("app", "")


class Witness:
    def __init__(self):
        self.pods, self.nodes, self.claims = {}, {}, {}
        self.planned = {}  # By claim: how many pods of each Deployment it was bought for.
        self.landed = {}  # Pod -> its Deployment and its node.
        self.evicted, self.killed = set(), []
        self.fewest_ready, self.most_going = Counter(), 0
        self.first_pods, self.first_claims = set(), set()

    def begin(self):
        """What has happened so far was only the preparation."""
        self.fewest_ready = self.ready()
        self.planned.clear()
        self.evicted.clear()
        self.first_pods, self.first_claims = set(self.pods), set(self.claims)

    def ready(self):
        staying = (pod for pod in self.pods.values() if not _is_leaving(pod))
        return Counter(
            _app(pod) for pod in staying if conditions(pod).get("Ready", {}).get("status") == "True"
        )

    def successors_on(self, node):
        new = (place for name, place in self.landed.items() if name not in self.first_pods)
        return Counter(app for app, on in new if on == node)

    def on_pod(self, name, pod, gone):
        if gone or _is_leaving(pod):
            self.evicted.add(name)
        elif node := pod["spec"].get("nodeName"):
            self.landed[name] = _app(pod), node
        self.fewest_ready &= self.ready()

    def on_node(self, name, node, gone):
        going = sum(is_closed(each) or _is_leaving(each) for each in self.nodes.values())
        self.most_going = max(self.most_going, going)

    def on_claim(self, name, claim, gone):
        if name not in self.planned and name not in self.first_claims:
            keys = claim["metadata"].get("annotations", {}).get("tonnage.sh/pods", "").split(",")
            self.planned[name] = Counter(key.replace(":", "/").split("/")[-1].split("-")[0] for key in keys)

    def on_vm_stop(self, vm):
        on_it = (name for name, pod in self.pods.items() if pod["spec"].get("nodeName") == vm.hostname)
        self.killed += [name for name in on_it if name not in self.evicted]


@contextlib.asynccontextmanager
async def witnessed(world):
    """Fails if a VM is deleted under a pod."""
    seen = Witness()

    def follow(path, known, note):
        def deliver(change):
            obj = json.loads(change.raw)
            name = obj["metadata"]["name"]
            if change.gone:
                obj = known.pop(name)
            else:
                known[name] = obj
            note(name, obj, change.gone)

        return asyncio.create_task(Watcher(world.admin, path, deliver).run())

    world.azure.on_stop.append(seen.on_vm_stop)
    tasks = [
        follow(PODS, seen.pods, seen.on_pod),
        follow(NODES, seen.nodes, seen.on_node),
        follow(CLAIMS, seen.claims, seen.on_claim),
    ]
    try:
        yield seen
    finally:
        for task in tasks:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
    assert not seen.killed
