import os
import subprocess
import sys

import pytest

from tests.cli.manifests import CATALOG, pod
from tonnage.sim.checkers import Referee

TRACE = """name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time
first,1000,1024,0,0,3600
second,500,512,0,1000,2000
brief,3000,512,0,5000,5010
"""
QUEUED = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,queue,run_time\n" + "".join(
    f"{name},3000,512,0,0,,etl,3600\n" for name in "abc"
)
QUEUES = """
partitions:
  - name: default
    queues: [{name: root, submitacl: "*", queues: [{name: etl, resources: {max: {vcore: 3}}}]}]
"""


@pytest.fixture
def traced(write):
    return ["--trace", write(TRACE, name="trace.csv"), "--catalog", write(CATALOG, name="sizes.csv")]


def test_pods_arrive_nodes_are_bought_and_idle_nodes_go(tonnage, traced):
    result = tonnage("simulate", *traced, "-o", "json").json
    counts = [
        result[key]
        for key in ("pods", "podsBound", "podsWaiting", "nodesLaunched", "nodesAtEnd", "evictions")
    ]
    assert (counts, result["violations"]) == ([3, 2, 0, 2, 0, 0], [])
    assert result["waitSeconds"] == {"p50": 0, "p95": 91, "max": 91}
    # Each node is paid for from a second after its pod came until 17 s after it was up and empty.
    assert result["usd"] == pytest.approx((0.1 * (3600 - 1 + 17) + 0.2 * (90 + 17)) / 3600, abs=1e-4)


def test_for_cuts_the_run_short_or_draws_it_out(tonnage, traced, write):
    short = tonnage("simulate", *traced, "--for", "1m", "-o", "json").json
    assert (short["seconds"], short["podsWaiting"], short["waiting"][0]["reason"]) == (60, 1, "NodeStarting")
    long = tonnage("simulate", "-f", write(pod("p")), *traced[2:], "--for", "10d", "-o", "json").json
    assert long["usd"] == pytest.approx(24, abs=1e-3)


def test_compare_means_first_fit(tonnage, traced):
    result = tonnage("simulate", *traced, "--compare", "-o", "json")
    assert result.json["baseline"]["name"] == "first-fit"
    assert result.out == tonnage("simulate", *traced, "--baseline", "first-fit", "-o", "json").out


def test_only_the_blind_baseline_pays_for_pods_that_are_over_quota(tonnage, traced, write):
    flags = ["--trace", write(QUEUED, name="queued.csv"), *traced[2:], "--baseline", "blind"]
    assert "no queue configuration" in tonnage("simulate", *flags).err
    flags += ["-f", write(QUEUES, name="queues.yaml")]
    result = tonnage("simulate", *flags, "-o", "json").json
    assert [(each["queue"], each["pods"], each["coreHours"]) for each in result["queues"]] == [
        ("root.etl", 3, 9)
    ]
    # One 4-core node serves the three in turn. The baseline starts with room for all of them.
    assert result["usd"] == pytest.approx(3 * 0.2, rel=0.02)
    assert result["baseline"]["usd"] > 1.5 * result["usd"]
    assert "Blind buying is a model" in tonnage("simulate", *flags).out


def test_a_violation_exits_1(tonnage, traced, monkeypatch, expect_violation):
    expect_violation("planted")
    monkeypatch.setattr(Referee, "finish", lambda self, now, settled: self.violations.append("0s: planted"))
    result = tonnage("simulate", *traced)
    assert result.status == 1
    assert "planted" in result.out


@pytest.mark.parametrize("flags", [["--for", "soon"], ["--for", "-1h"], ["--boot", "20m"]])
def test_a_bad_duration_exits_2(tonnage, traced, flags):
    result = tonnage("simulate", *traced, *flags)
    assert result.status == 2
    assert flags[0] in result.err


@pytest.mark.long
def test_the_demo_beats_blind_buying_and_prints_the_same_bytes_in_any_process(tonnage):
    command = [sys.executable, "-m", "tonnage", "demo", "-o", "json"]
    outputs = {
        subprocess.run(
            command, capture_output=True, check=True, text=True, env={**os.environ, "PYTHONHASHSEED": seed}
        ).stdout
        for seed in "12"
    }
    result = tonnage("demo", "-o", "json")
    assert outputs == {result.out}
    assert result.json["usd"] < 0.8 * result.json["baseline"]["usd"]
    assert result.json["podsBound"] == result.json["pods"]
    assert result.json["gangsStarted"] == result.json["gangs"] > 0
