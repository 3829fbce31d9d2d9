"""The benchmark's check of placements passes good ones, and fires on each kind of bad one."""

import json

import pytest
from msgspec import structs

from benchmarks.binding.workloads import Burst, Workload, misplaced, node
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import KINDS


def judged(workload, place=None, pods=60):
    burst, decoder = Burst(workload, pods, 20, "b", "default", "tonnage"), Decoder()
    nodes = [decoder.decode(KINDS["Node"], json.dumps(node("b", number)).encode()) for number in range(20)]
    made = (decoder.decode(KINDS["Pod"], json.dumps(burst.pod(number)).encode()) for number in range(pods))
    place = place or burst.ready_made().get
    return list(misplaced(nodes, [structs.replace(each, node_name=place(each.name)) for each in made]))


@pytest.mark.parametrize("workload", Workload)
def test_the_ceilings_placements_are_sound(workload):
    assert judged(workload) == []


@pytest.mark.parametrize(
    ("workload", "pods", "host", "words"),
    [
        (Workload.PLAIN, 100, "b-00000", "of cpu"),
        (Workload.SPREAD, 20, "b-00000", "maxSkew"),
        (Workload.APART, 20, "b-00000", "avoids"),
        (Workload.PLAIN, 1, "a-real-node", "none of the benchmark's nodes"),
        (Workload.PLAIN, 1, "", "none of the benchmark's nodes"),
    ],
)
def test_a_bad_placement_is_caught(workload, pods, host, words):
    assert words in judged(workload, lambda name: host, pods)[0]
