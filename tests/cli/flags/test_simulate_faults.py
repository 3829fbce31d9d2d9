import os
import subprocess
import sys

import pytest

from benchmarks.campaign.worlds import setup_of
from tests.cli.manifests import CATALOG, pod
from tonnage.cli.flags.faults import parse_fault
from tonnage.sim.faults.kinds import Fault, Kind


@pytest.fixture
def run(tonnage, write):
    inputs = ["-f", write(pod("p")), "--catalog", write(CATALOG, name="sizes.csv")]

    def simulate(*faults, output="json"):
        return tonnage("simulate", *inputs, "-o", output, *(f"--fault={each}" for each in faults))

    simulate.inputs = inputs
    return simulate


def test_a_fault_has_defaults_and_lasts_an_hour():
    assert parse_fault("api-429:from=1d") == Fault(
        kind=Kind.API_429, start=86400, end=90000, rate=0.1, lasts=30
    )
    assert parse_fault("crash:at=10m") == Fault(kind=Kind.CRASH, start=600, end=600, rate=1, lasts=30)


def test_the_faults_that_the_campaign_prints_can_be_given_to_simulate():
    for fault in (fault for seed in range(50) for fault in setup_of(seed).scenario.faults):
        assert str(parse_fault(str(fault))) == str(fault)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("", "is not a kind of fault"),
        ("crush", "Choose from crash, leader-change"),
        ("crash:limit=3", "is not a setting of crash"),
        ("crash:rate", "rate: has no value"),
        ("crash:rate=1,rate=1", "rate: is given twice"),
        ("crash:rate=nan", "is not a chance"),
        ("crash:rate=2", "is not a chance"),
        ("crash:for=soon", "is not a duration"),
        ("crash:from=-1s", "out of range"),
        ("crash:from=2h,until=1h", "until: is not after from"),
        ("crash:at=1m,until=1h", "at: names one moment"),
        ("crash:at=1m,on=bind", "on: names a call"),
        ("api-5xx:on=launch", "matches nothing"),
        ("watch-late:on=Secret", "matches nothing"),
        ("quota:limit=-1", "is not a count of vCPUs"),
        ("quota:on=core", "the nearest is cores"),
    ],
)
def test_a_bad_fault_is_refused_by_name(run, spec, words):
    result = run(spec)
    assert result.status == 2
    assert "--fault" in result.err
    assert words in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("spec", "least_wait"),
    [
        ("crash:at=85s,for=1h", 91),
        ("leader-change:on=bind,rate=1,until=92s", 91.001),
        ("plan-error:rate=1,until=2m", 210),
        ("plan-slow:rate=1", 91.001),
        ("watch-late:rate=1,on=Node", 91.001),
        ("watch-lost:rate=1,on=Node", 92),
        ("api-410:rate=1,on=Node", 91.001),
        ("api-409:rate=1,on=update,until=5m", 300),
        ("api-429:rate=1,on=bind", 91.001),
        ("api-5xx:rate=1,on=update,until=5m", 92),
        ("api-timeout:rate=1,on=update,until=5m", 120),
        ("azure-409:rate=1,until=2m", 210),
        ("azure-429:rate=1,on=launch", 91.001),
        ("azure-5xx:rate=1,on=market,until=2m", 210),
        ("azure-timeout:rate=1,on=market,until=2m", 210),
        ("stock-out:until=10m", 690),
        ("quota:limit=0,until=10m", 690),
        ("no-join:rate=1,until=1m", 990),
    ],
)
def test_a_fault_is_counted_and_delays_a_pod_that_runs_in_the_end(run, spec, least_wait):
    result = run(spec).json
    assert (result["podsBound"], result["nodesAtEnd"], result["violations"]) == (1, 1, [])
    assert result["faults"][spec.partition(":")[0]] >= 1
    assert result["waitSeconds"]["max"] >= least_wait


def test_a_fault_that_found_nothing_to_strike_is_counted_as_none_and_warned_of(run):
    assert run("spot-storm").json["faults"] == {"spot-storm": 0}
    result = run("vanish", output="table")
    assert "The fault vanish never struck" in result.err
    assert "Fault vanish" in result.out


@pytest.mark.long
def test_the_same_faults_and_seed_print_the_same_bytes(run):
    def printed(seed, hash_seed):
        command = [sys.executable, "-m", "tonnage", "simulate", *run.inputs, "-o", "json", f"--seed={seed}"]
        command += [f"--fault={kind}" for kind in Kind if kind not in (Kind.STOCK_OUT, Kind.QUOTA)]
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=env, capture_output=True, check=True).stdout

    assert printed(1, "1") == printed(1, "2") != printed(2, "1")
