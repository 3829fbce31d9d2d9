"""What a shadow run has found, as a line for the log and as a report."""

from collections.abc import Iterator

from tonnage.cli.render.console import show, show_table
from tonnage.cli.render.words import duration, saving, usd
from tonnage.control.shadow.summary import Binds, Nodes, Summary
from tonnage.model.wording import count


def headline(summary: Summary) -> str:
    binds, purchases, spend = summary.binds, summary.purchases, summary.spend
    parts = [f"would have bound {count(binds.would_bind, 'pod')} to nodes that were there"]
    if summary.buys:
        parts.append(f"would have bought {_nodes(purchases.would_buy)}")
    if purchases.pods:
        same = f"for the same {count(purchases.pods, 'pod')}"
        parts.append(f"{same}, {_nodes(purchases.ours)} against {_nodes(purchases.real)} really bought")
    if purchases.unadmitted.nodes:
        parts.append(f"{_nodes(purchases.unadmitted)} bought for work that it would not have admitted")
    if spend.seconds:
        parts.append(f"the fleet has cost {usd(spend.real_usd)}, or {usd(spend.ours_usd)} if consolidated")
    if summary.doubt:
        parts.append(f"comparing nothing now, as {summary.doubt}")
    return "; ".join(parts)


def show_report(summary: Summary) -> None:
    watched = duration(summary.at - summary.since)
    show(f"Shadow run of {watched}. Nothing was changed, and Tonnage's figures are a model.", "bold")
    if summary.buys:
        _show_nodes(summary)
    show()
    show_table(("Pods", "Count"), _pod_rows(summary), right=("Count",))
    show()
    for line in _conclusions(summary):
        show(line)


def _show_nodes(summary: Summary) -> None:
    purchases, removals, fleet = summary.purchases, summary.removals, summary.fleet
    rows = {
        "Tonnage would have bought": purchases.would_buy,
        "  for pods that have run since": purchases.ours,
        "Really bought for the same pods": purchases.real,
        "  and for work that Tonnage would not have admitted": purchases.unadmitted,
        "  and for pods that Tonnage found no node for": purchases.unserved,
        "  and otherwise": purchases.other,
        "Tonnage would have removed": removals.would_remove,
        f"Really removed ({removals.both:,} of the same)": removals.real,
    }
    if fleet:
        rows |= {
            "The fleet at the last look": fleet.real,
            "  Tonnage would remove": fleet.remove,
            "  and launch in their place": fleet.launch,
        }
    cells = (
        (title, f"{each.nodes:,}", usd(each.usd_per_hour, per_hour=True), f"{each.unpriced:,}")
        for title, each in rows.items()
    )
    show()
    show_table(("Nodes", "Count", "Price", "Unpriced"), cells, right=("Count", "Price", "Unpriced"))


def _pod_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    binds = summary.binds
    rows = {
        "Tonnage would have bound to a node that was there": binds.would_bind,
        "  really bound to the same node": binds.same_node,
        "  to another": binds.other_node,
        "  to one that was bought meanwhile": binds.new_node,
        f"  later than by Tonnage{_delay(binds)}": binds.later,
        "Really bound, though Tonnage would not have admitted them": binds.unadmitted,
        "Really bound, though Tonnage found no node for them": binds.unserved,
        **{f"Pending, and would wait under Tonnage too: {why}": n for why, n in summary.waiting.items()},
        "Not compared": binds.uncompared,
        "Still being followed": summary.open_pods,
    }
    return ((title, f"{number:,}") for title, number in rows.items())


def _delay(binds: Binds) -> str:
    return f", by {duration(binds.later_seconds / binds.later)} on average" if binds.later else ""


def _conclusions(summary: Summary) -> Iterator[str]:
    purchases, spend, fleet = summary.purchases, summary.spend, summary.fleet
    ours, real = purchases.ours, purchases.real
    if purchases.pods:
        verdict = f": {saving(ours.usd_per_hour, real.usd_per_hour)}" if real.usd_per_hour else ""
        verdict = ", but some nodes have no price" if ours.unpriced or real.unpriced else verdict
        both = f"{usd(ours.usd_per_hour, per_hour=True)} against {usd(real.usd_per_hour, per_hour=True)}"
        yield f"Buying for {count(purchases.pods, 'pod')}, {both}{verdict}."
    if spend.seconds:
        yield (
            f"In {duration(spend.seconds)} the fleet cost {usd(spend.real_usd)}. Consolidated, it would have "
            f"cost {usd(spend.ours_usd)}: {saving(spend.ours_usd, spend.real_usd)}."
        )
    if fleet and fleet.remove.nodes:
        yield (
            f"Getting to {usd(fleet.ours_usd_per_hour, per_hour=True)} now takes "
            f"{count(fleet.evictions, 'eviction')}, and about {usd(fleet.moving_usd)} once."
        )
    if purchases.pods and spend.ours_usd < spend.real_usd:
        yield "The savings in buying and in consolidating overlap: do not add them."
    if summary.doubt:
        yield f"At the end nothing was being compared, as {summary.doubt}."
    if summary.price_note:
        yield f"Prices: {summary.price_note}."


def _nodes(nodes: Nodes) -> str:
    unpriced = f" ({nodes.unpriced:,} unpriced)" if nodes.unpriced else ""
    return f"{count(nodes.nodes, 'node')} at {usd(nodes.usd_per_hour, per_hour=True)}{unpriced}"
