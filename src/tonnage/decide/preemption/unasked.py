"""Evictions outside any turn: to fit a daemon pod on its node, or to bring a queue under its max."""

from collections.abc import Iterator, Sequence

from tonnage.decide.admission.tally import Tally
from tonnage.decide.disruption.pdbs import PdbTally
from tonnage.decide.fit.rules import all_pass, feature_checks, selection_checks
from tonnage.decide.preemption.laws import is_yunikorn, opted_in, spares_guarantees
from tonnage.decide.preemption.preemptor import evictable
from tonnage.decide.preemption.victims import Prices, Victim
from tonnage.model.plan import OVER_MAX, PRIORITY, Eviction
from tonnage.model.pods import YUNIKORN, Pod
from tonnage.model.queues import Preemption
from tonnage.model.resources import PODS
from tonnage.state.fleet import Stage
from tonnage.state.queues.accounts import Account, Amounts
from tonnage.state.queues.ledger import Ledger
from tonnage.state.view import View


def for_daemons(
    view: View, daemons: Sequence[Pod], now: float, evicted: Sequence[Pod] = ()
) -> Iterator[Eviction]:
    """Evicts pods for daemons that lack room on their nodes, even once the `evicted` have left."""
    fleet, pdbs, gone = view.fleet, PdbTally(view), {pod.key for pod in evicted}
    pdbs.spend(evicted)
    victims = [each for each in evictable(view, now) if gone.isdisjoint(pod.key for pod in each.pods)]
    done = set()
    for daemon in daemons:
        checks = *selection_checks(daemon.spec, fleet.table), *feature_checks(daemon.spec, fleet.table)
        rows = all_pass(checks, fleet.stage == Stage.READY.value).nonzero()[0]
        if len(rows) != 1 or not daemon.spec.preempts or (row := int(rows[0])) in done:
            continue
        here = fleet.pods_on[row]
        leaving = [key for key in here if key in view.holds or key in gone or _is_leaving(view, key)]
        with fleet.without([*leaving, *(each.pod.key for each in fleet.kept_for(daemon, row))]):
            needs = {**daemon.spec.requests, PODS: 1}
            over = {name: amount - int(fleet.table.free(name)[row]) for name, amount in needs.items()}
        # YuniKorn lets a daemon displace its equals.
        ceiling = daemon.spec.priority + (daemon.spec.scheduler_name == YUNIKORN)
        allowed = [
            victim
            for victim in victims
            if victim.priority < ceiling
            and (ceiling > daemon.spec.priority or _is_opted_in(view.ledger, victim))
        ]
        short = {name: amount for name, amount in over.items() if amount > 0}
        pods = Prices(view, now).cheapest(
            short, allowed, here.__contains__, lambda pods: not pdbs.blocker(pods)
        )
        if short and pods:
            done.add(row)
            pdbs.spend(pods.values())
            victims = [victim for victim in victims if victim.pods[0].key not in pods]
            yield from (Eviction(key, pod.node_name, PRIORITY, daemon.key) for key, pod in pods.items())


def queues_over_max(ledger: Ledger) -> Iterator[tuple[str, float]]:
    """Yields the queues that are over their max and have quota preemption on, each with its delay."""
    for path, queue in ledger.config.queues.items() if ledger.config.quota_preemption else ():
        used = ledger.bound.get(Account(path), {})
        if queue.policy.quota_preemption_delay and any(
            used.get(name, 0) > n for name, n in queue.max.items()
        ):
            yield path, queue.policy.quota_preemption_delay


def to_get_under_max(view: View, path: str, now: float) -> Iterator[Eviction]:
    """Evicts a queue down towards its max. No victim frees more than the excess, so it may stay over."""
    ledger, account = view.ledger, Account(path)
    tally, pdbs, prices = Tally(ledger, bound_only=True), PdbTally(view), Prices(view, now)
    tally.charge_pods((pod for key, pod in view.pods.items() if _is_leaving(view, key)), -1)
    victims = (
        each for each in evictable(view, now) if each.application and account in each.application.accounts
    )
    taken: set[str] = set()
    for victim in sorted(victims, key=lambda victim: prices.of(victim.pods)):
        assert victim.application is not None
        pods, before = [pod for pod in victim.pods if pod.key not in taken], _excess(tally, path)
        if ledger.queue(victim.application.queue).policy.preemption is Preemption.DISABLED:
            continue
        if pdbs.blocker(pods) or not spares_guarantees(tally, path, pods):
            continue
        tally.charge_pods(pods, -1)
        after = _excess(tally, path)
        if any(0 <= after[name] < excess for name, excess in before.items()):
            pdbs.spend(pods)
            taken.update(pod.key for pod in pods)
            yield from (Eviction(pod.key, pod.node_name, OVER_MAX) for pod in pods)
        else:
            tally.charge_pods(pods)


def _excess(tally: Tally, path: str) -> Amounts:
    used = tally.used(Account(path))
    return {name: used.get(name, 0) - most for name, most in tally.ledger.queue(path).max.items()}


def _is_leaving(view: View, key: str) -> bool:
    pod = view.pods.get(key)
    return pod is not None and pod.deleted_at is not None and bool(pod.node_name) and not pod.finished


def _is_opted_in(ledger: Ledger, victim: Victim) -> bool:
    return opted_in(ledger, victim.application.queue if victim.application else "", is_yunikorn(victim.pods))
