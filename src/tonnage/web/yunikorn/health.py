"""The scheduler's health check."""

from collections.abc import Sequence

from tonnage.control.runtime.background import Pace
from tonnage.web.reading import Reading
from tonnage.web.site import Source
from tonnage.web.yunikorn.units import Json

_MOST_NAMED = 10


async def health(source: Source, reading: Reading) -> Json:
    hub, ledger = source.hub, source.hub.view.ledger
    negative, overfull = [], []
    async for accounts in Pace().through(ledger.used.items()):
        negative += [str(account) for account, used in accounts if min(used.values(), default=0) < 0]
    async for uses in Pace().through(reading.nodes, 2):
        overfull += [
            node.name
            for use in uses
            if (node := use.machine.node)
            and any(amount > node.allocatable.get(name, 0) for name, amount in use.requested.items())
        ]
    faults = [
        ("Watches", "The view of the cluster is current", "" if hub.cluster.current else "a watch is broken"),
        ("Liveness", "The controllers make progress", source.liveness_fault()),
        ("Configuration", "The latest queue configuration was accepted", ledger.config.fault),
        ("Negative resources", "No queue, user or group uses less than nothing", _some(negative)),
        ("Consistency of data", "No node has pods that ask for more than it has", _some(overfull)),
    ]
    return {
        "Healthy": not any(fault for *_, fault in faults),
        "HealthChecks": [
            {"Name": name, "Succeeded": not fault, "Description": words, "DiagnosisMessage": fault}
            for name, words, fault in faults
        ],
    }


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
