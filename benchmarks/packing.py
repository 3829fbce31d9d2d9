"""Packs the pods of the openb trace all at once, and prints the price beside the bound and first fit.

python -m benchmarks.packing DATA

DATA is a folder with openb_pod_list_default.csv and azure-vm-sizes-eastus.csv.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from tonnage.azure.catalog.instance_types import market
from tonnage.azure.catalog.sizes import Catalog
from tonnage.cli.render.console import show_table
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.inputs.catalog import read_catalog
from tonnage.inputs.trace import read_trace
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.objects import Object
from tonnage.model.plan import PriceBounds
from tonnage.model.pods import AffinityTerm, DaemonSet, Pod, PodQuery, PodSpec, Spread
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU
from tonnage.model.selectors import Operator, Requirement, equal_to
from tonnage.sim.checkers import check_plan
from tonnage.state.view import View

AGENT = DaemonSet(
    namespace="system", name="agent", spec=PodSpec(requests=FrozenMap({CPU: 300, MEMORY: 400 * MIB}))
)
AMD64 = Requirement(keys.ARCH, Operator.IN, ("amd64",))


def in_apps(pods: Sequence[Pod], replicas: int | None) -> list[Pod]:
    """Groups pods of one size into apps, each spread over zones with one replica to a host."""
    seen: dict[PodSpec, list[Pod]] = {}
    for pod in pods:
        seen.setdefault(pod.spec, []).append(pod)
    result = []
    for number, (spec, members) in enumerate(seen.items()):
        for place, pod in enumerate(members):
            labels = FrozenMap({"app": f"size-{number}-{place // (replicas or len(members))}"})
            own = PodQuery(equal_to(labels), (pod.namespace,))
            rules = {
                "spread": (Spread(own, keys.ZONE, 1),),
                "anti_affinity": (AffinityTerm(own, keys.HOSTNAME),),
            }
            result.append(structs.replace(pod, labels=labels, spec=structs.replace(spec, **rules)))
    return result


def measure(pods: Sequence[Pod], catalog: Catalog, families: Sequence[str]) -> list[str]:
    prefixes = tuple(f"Standard_{family}" for family in families)
    sizes = Catalog(tuple(size for size in catalog.sizes if size.name.startswith(prefixes)))
    node_class = NodeClass(name="default")
    on_sale = market(sizes, [node_class], "eastus")
    objects: list[Object] = [node_class, NodePool(name="default", requirements=(AMD64,)), AGENT, *pods]
    started = time.process_time()
    result = plan(View(objects), on_sale, 0, Settings(price_bounds=True))
    seconds = time.process_time() - started
    if violations := check_plan(objects, on_sale, result):
        raise SystemExit("\n".join(violations))
    price = result.listed or PriceBounds()
    return [
        f"{len(result.holds):,}",
        ", ".join(families),
        f"{price.baseline:,.0f}",
        f"{price.usd_per_hour:,.0f}",
        f"{1 - price.usd_per_hour / price.baseline:.1%}",
        f"{price.lower_bound:,.0f}",
        f"{price.usd_per_hour / price.lower_bound - 1:.2%}",
        f"{seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    catalog = read_catalog(str(data / "azure-vm-sizes-eastus.csv"))
    everything = [entry.pod for entry in read_trace(str(data / "openb_pod_list_default.csv"))]
    without_gpu = [pod for pod in everything if NVIDIA_GPU not in pod.spec.requests]
    cases = [(without_gpu, ["D"]), (without_gpu, ["D", "E", "F"]), (everything, ["D", "E", "F", "NC", "ND"])]
    rows = [["none", *measure(pods, catalog, families)] for pods, families in cases]
    for label, replicas in (("one app a size", None), ("apps of 10", 10)):
        rows += [[label, *measure(in_apps(pods, replicas), catalog, families)] for pods, families in cases]
    headers = ["Rules", "Pods", "Families", "First fit", "Tonnage", "Saving", "Bound", "Gap", "CPU s"]
    show_table(headers, rows, right=headers[3:])


if __name__ == "__main__":
    main()
