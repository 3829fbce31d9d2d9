"""Cuts a plan down to one new node for each kind of pod, or buffer, that the last nodes did not help."""

from msgspec import structs

from tonnage.control.runtime.config import Config
from tonnage.decide.capacity.headroom.refill import by_node
from tonnage.model.buffers import buffer_of
from tonnage.model.plan import Plan, Purpose, Reason, Wait
from tonnage.model.pods import Pod
from tonnage.model.stamps import kind_hash
from tonnage.state.avoidance import Avoid, Backoff
from tonnage.state.history import HOUR
from tonnage.state.view import View

DOUBTED = Backoff(0, 0, reset_after=3 * HOUR)  # Nothing is barred, and the failure is remembered.
_FIX = "See the events of its fellows for what went wrong"


def futile(config: Config) -> Backoff:
    """The back-off for a purchase that did not help."""
    return Backoff(config.futile_for / 4, config.futile_for, reset_after=3 * config.futile_for)


def kind_of(pod: Pod) -> str:
    return kind_hash(pod.namespace, pod.spec)


def with_probes(plan: Plan, view: View, now: float) -> Plan:
    """Returns the plan without the launches that must wait for a probe. Their pods are told why."""
    if not plan.launches:
        return plan
    doubted = view.avoided.remembered(Avoid.UNHELPED, now) | view.avoided.remembered(Avoid.BUFFER, now)
    if not doubted:
        return plan

    def kinds(keys: tuple[str, ...]) -> set[str]:
        pods = (view.pods.get(key) for key in keys)
        return {kind_of(pod) if pod and not view.ledger.gang_of(pod) else "" for pod in pods}

    probing = {
        kind
        for claim in view.claims.values()
        if claim.deleted_at is None
        for kind in kinds(
            tuple(key for key in claim.planned_pods if key in view.holds or key in view.assumed)
        )
    }
    starting = (pods for name, pods in view.headroom.items() if (m := view.machine(name)) and not m.is_up)
    probing.update(buffer_of(pod) for pods in starting for pod in pods)
    seats, put_off = by_node(plan.headroom), dict[str, tuple[str, ...]]()
    for launch in plan.launches:
        is_spare = launch.purpose is Purpose.HEADROOM
        served = set(map(buffer_of, seats[launch.name])) if is_spare else kinds(launch.claim.planned_pods)
        if served and served <= doubted.keys() and served <= probing:
            put_off[launch.name] = launch.pods
        probing |= served
    message = (
        "the last node that was bought for such pods did not help, so one is tried before more are bought"
    )
    waits = [Wait(key, Reason.PURCHASE_FAILED, message, _FIX) for keys in put_off.values() for key in keys]
    return structs.replace(
        plan,
        launches=tuple(launch for launch in plan.launches if launch.name not in put_off),
        holds=tuple(hold for hold in plan.holds if hold.node not in put_off),
        waiting=(*plan.waiting, *waits),
    )
