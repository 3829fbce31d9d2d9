"""How many stand-ins a namespace may have: as many as its ResourceQuotas would admit as pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from tonnage.model.gangs import MOST_MEMBERS
from tonnage.model.plan import Reason, Wait
from tonnage.model.pods import PodSpec
from tonnage.model.quotas import ResourceQuota
from tonnage.model.resources import PODS, show_amount
from tonnage.state.queues.accounts import Amounts, add
from tonnage.state.queues.gangs import REST, Gang
from tonnage.state.view import View

_ALL, _TIED = "pods", "pods with rules about other pods"
# What bounds the work that a namespace can cause without making a pod. It needs no ResourceQuota.
_MOST = {_ALL: MOST_MEMBERS, _TIED: 5_000}


class Batch(NamedTuple):
    """Equal stand-ins."""

    spec: PodSpec
    size: int
    are_pods: bool = True  # Pieces of a PodGroup's minResources are not.


def lacking(gang: Gang) -> list[Batch]:
    sizes = ((group, gang.lacking_stand_ins(group.name)) for group in gang.terms.stand_ins)
    return [Batch(group.spec, size, group.name != REST) for group, size in sizes if size]


def _held(gang: Gang) -> Iterator[Batch]:
    for group in gang.terms.stand_ins:
        yield Batch(group.spec, len(gang.stand_ins.get(group.name, ())), group.name != REST)


class _Meter:
    """One limit on a namespace: a ResourceQuota, or with None Tonnage's own."""

    def __init__(self, quota: ResourceQuota | None) -> None:
        self.quota, self.hard = quota, quota.hard if quota else _MOST
        self.used: Amounts = {}

    def needs(self, batches: Iterable[Batch]) -> Amounts:
        needs: Amounts = {}
        for spec, size, are_pods in batches:
            if self.quota:
                each = self.quota.charge(spec)
            else:
                each = {_ALL: 1, _TIED: int(bool(spec.affinity or spec.anti_affinity or spec.spread))}
            add(needs, each if are_pods or not self.quota else each | {PODS: 0}, size)
        return needs

    def left(self, name: str) -> int:
        return max(self.hard[name] - self.used.get(name, 0), 0)

    def refusal(self, namespace: str, subject: str, name: str, need: int) -> Wait:
        used, hard = self.used.get(name, 0), self.hard[name]
        if self.quota is None:
            message = (
                f"room is held for at most {hard:,} {name} that do not exist yet in one namespace; "
                f"{namespace} asks for {used:,} already, and {subject} for {need:,}"
            )
            return Wait("", Reason.GANG_TOO_LARGE, message, "Ask for fewer, or wait for the others to start")
        resource = name.partition(".")[2]
        message = (
            f"ResourceQuota {self.quota.key} allows {show_amount(resource, hard)} of {name}, with "
            f"{show_amount(resource, used)} in use; {subject} needs {show_amount(resource, need)} more "
            "for pods that do not exist yet"
        )
        enough = show_amount(resource, used + need, round_up=True)
        return Wait("", Reason.RESOURCE_QUOTA, message, f"Ask for less, or raise its {name} to {enough}")


class StandInTally:
    """What namespaces' pods and held stand-ins use, with what a decision has admitted so far."""

    def __init__(self, view: View, *, by_status: bool = True) -> None:
        """A quota's status counts a new member a moment before its stand-in goes."""
        self._view, self._by_status = view, by_status
        self._known: dict[str, list[_Meter]] = {}

    def admit(self, namespace: str, subject: str, batches: list[Batch]) -> Wait | None:
        """Charges all of the batches, or says why not in a wait that names no pod."""
        charges = [(meter, meter.needs(batches)) for meter in self._meters(namespace)]
        for meter, needs in charges:
            for name, need in sorted(needs.items()):
                if need > meter.left(name):
                    return meter.refusal(namespace, subject, name, need)
        for meter, needs in charges:
            add(meter.used, needs)
        return None

    def most(self, namespace: str, batch: Batch) -> int:
        """How many of the batch would be admitted."""
        each = ((meter, meter.needs([batch._replace(size=1)])) for meter in self._meters(namespace))
        return min(
            [batch.size, *(meter.left(name) // n for meter, needs in each for name, n in needs.items())]
        )

    def shed(self, namespace: str, held: Batch) -> int:
        """Takes off as many of these stand-ins as are beyond a limit, and returns how many."""
        meters, size = self._meters(namespace), 0
        for meter in meters:
            for name, each in meter.needs([held._replace(size=1)]).items():
                size = max(size, min(-((meter.hard[name] - meter.used.get(name, 0)) // each), held.size))
        for meter in meters:
            add(meter.used, meter.needs([held._replace(size=size)]), -1)
        return size

    def _meters(self, namespace: str) -> list[_Meter]:
        if namespace not in self._known:
            meters = self._known[namespace] = [*map(_Meter, self._quotas[namespace]), _Meter(None)]
            for meter in meters:
                if meter.quota:
                    pods = self._view.quotas.pods_in(namespace).items()
                    meter.used = meter.needs(Batch(spec, size) for spec, size in pods)
                    # The status lags behind the pods, and a file may have either without the other.
                    for name, amount in meter.quota.used.items() if self._by_status else ():
                        meter.used[name] = max(amount, meter.used.get(name, 0))
                add(meter.used, meter.needs(self._held[namespace]))
        return self._known[namespace]

    @cached_property
    def _quotas(self) -> defaultdict[str, list[ResourceQuota]]:
        quotas = defaultdict(list)
        for _, quota in sorted(self._view.quotas.by_key.items()):
            quotas[quota.namespace].append(quota)
        return quotas

    @cached_property
    def _held(self) -> defaultdict[str, list[Batch]]:
        held = defaultdict[str, list[Batch]](list)
        for application in self._view.ledger.gangs.values():
            if application.gang and application.gang.stand_ins:
                held[application.first.namespace] += _held(application.gang)
        return held
