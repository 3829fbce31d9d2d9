"""Our fit and the real kube-scheduler must allow each pod the very same nodes."""

import asyncio
import itertools
import os
from random import Random
from typing import NamedTuple

import numpy as np
import pytest
import yaml

from tests.decide.fit.differential import clusters, oracle, pods
from tests.decide.fit.differential.oracle import key_of
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.topology import NOW
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import KINDS
from tonnage.state.view import View

CLUSTERS = int(os.environ.get("TONNAGE_DIFFERENTIAL_CLUSTERS", "10"))  # Raise it for a longer search.
PODS_PER_RULE = 3


class Case(NamedTuple):
    cluster: int
    pod: dict
    theirs: frozenset
    as_written: frozenset
    as_stored: frozenset
    without: dict  # For each of the pod's rules, the nodes that it would get but for that rule.


def our_verdicts(manifests):
    decoder = Decoder()
    view = View(decoder.decode(KINDS[m["kind"]], m) for m in manifests if m["kind"] != "RuntimeClass")
    fit = Fit(view.fleet, preferences=False)
    names = {row: name for name, row in view.fleet.row_of.items()}
    asks, waits = prefilter(view.unplaced.values(), view.storage)
    allowed = {ask.key: frozenset(names[r] for r in np.flatnonzero(fit.nodes_for(ask, NOW))) for ask in asks}
    return allowed | {wait.pod: frozenset() for wait in waits}


async def try_cluster(scheduler, seed):
    rng, cluster = Random(seed), clusters.make(seed)
    leads = itertools.product(pods.RULES, range(PODS_PER_RULE))
    recipes = [(f"pod-{n}", f"{seed}/{n}", pods.recipe(rng, lead)) for n, (lead, _) in enumerate(leads)]
    pending = [pods.make(*recipe) for recipe in recipes]
    twins = [
        {rule: pods.make(f"{name}-{rule.replace('_', '-')}", pod_seed, rules - {rule}) for rule in rules}
        for name, pod_seed, rules in recipes
    ]
    theirs, stored = await scheduler.judge(cluster, pending)
    every_twin = [twin for by_rule in twins for twin in by_rule.values()]
    written = our_verdicts([*clusters.FOUNDATION, *cluster, *pending, *every_twin])
    verdicts = theirs, written, our_verdicts(stored)
    return [
        Case(
            seed,
            pod,
            *(verdict[key_of(pod)] for verdict in verdicts),
            {rule: written[key_of(twin)] for rule, twin in by_rule.items()},
        )
        for pod, by_rule in zip(pending, twins, strict=True)
    ]


@pytest.fixture(scope="module")
def cases(binaries, tmp_path_factory):
    async def run():
        async with oracle.running(tmp_path_factory.mktemp("differential"), clusters.FOUNDATION) as scheduler:
            return [case for seed in range(CLUSTERS) for case in await try_cluster(scheduler, seed)]

    return asyncio.run(run())


@pytest.mark.parametrize("form", ["as_written", "as_stored"])
def test_our_fit_allows_exactly_the_nodes_that_kube_scheduler_allows(cases, form):
    """The API server fills in defaults and merges label keys, so a file and a watch show different pods."""
    differing = [
        f"cluster {case.cluster}, rules {sorted(case.without)}: only we allow {sorted(ours - case.theirs)}, "
        f"only kube-scheduler {sorted(case.theirs - ours)}\n"
        f"{yaml.safe_dump(case.pod, default_flow_style=None)}"
        for case in sorted(cases, key=lambda case: len(case.without))
        if (ours := getattr(case, form)) != case.theirs
    ]
    assert len(cases) >= 500
    if differing:
        pytest.fail("\n".join([f"{len(differing)} differ. The simplest:", *differing[:6]]), pytrace=False)


@pytest.mark.parametrize("rule", [rule for rule in pods.RULES if rule != "preferences"])
def test_each_rule_decided_some_case_both_ways(cases, rule):
    with_rule = [case for case in cases if rule in case.without]
    assert any(case.theirs != case.without[rule] for case in with_rule), "it never changed a verdict"
    assert any(case.theirs for case in with_rule), "it never let a pod onto a node"
    assert any(len(case.theirs) < len(pods.NODES) for case in with_rule), "it never kept a pod off one"


def test_preferences_never_change_where_a_pod_may_go(cases):
    with_rule = [case for case in cases if "preferences" in case.without]
    assert with_rule
    assert all(case.theirs == case.without["preferences"] for case in with_rule)
