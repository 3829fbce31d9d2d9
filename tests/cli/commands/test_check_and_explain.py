import pytest

from tests.cli.manifests import NODE_CLASS, node, pod, pool


def test_check_is_quiet_about_what_is_honoured(tonnage, write):
    result = tonnage("check", "-f", write(pool(), NODE_CLASS, pod("p")), "-o", "json").json
    assert (result["objects"], result["warnings"]) == ({"Pod": 1, "NodePool": 1, "AKSNodeClass": 1}, [])


def test_check_lists_what_would_not_be_honoured_and_exits_0(tonnage, write):
    claiming = pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    nothing = pool("none", {"key": "karpenter.azure.com/sku-family", "operator": "In", "values": ["Z"]})
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}}
    stuck = pool("stuck", *nothing["spec"]["template"]["spec"]["requirements"], replicas=1)
    pools = pool("static", replicas=2), stuck, nothing
    result = tonnage("check", "-f", write(*pools, NODE_CLASS, claiming, service))
    assert (result.status, "NodePool/static" in result.out) == (0, False)
    for words in (
        "resourceClaims",
        "NodePool/stuck",
        "sku-family=Z",
        "Passed over: 1 Service",
    ):
        assert words in result.out


def test_check_takes_several_paths_after_one_flag(tonnage, write):
    assert "2 files" in tonnage("check", "-f", write(pod("a")), write(pod("b"), name="b.yaml")).out


def test_check_exits_2_on_an_invalid_file(tonnage, write):
    result = tonnage("check", "-f", write(pool(weight=101)))
    assert result.status == 2
    assert "NodePool/default: spec.weight" in result.err


@pytest.fixture
def cluster(write):
    pods = [
        pod("huge", "900"),
        pod("fits"),
        pod("big", "3"),
        pod("on", "1m", nodeName="n1"),
        pod("fits", "1m", "other"),
    ]
    return ["-f", write(pool(), NODE_CLASS, node("n1", "1002m"), *pods)]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("huge", "waiting", "requests 900 cpu"),
        ("default/fits", "bind", "fits on n1"),
        ("big", "launch", "a new"),
        ("on", "bound", "on n1 already"),
    ],
)
def test_explain_pod(tonnage, cluster, name, status, words):
    answer = tonnage("explain", "pod", name, *cluster, "-o", "json").json
    assert answer["status"] == status
    assert words in answer["message"]
    assert words in tonnage("explain", "pod", name, *cluster).out


@pytest.mark.parametrize(
    ("name", "words"), [("fits", "default/fits, other/fits"), ("hueg", "nearest name is huge")]
)
def test_explain_helps_with_a_name_that_is_not_one_pods(tonnage, cluster, name, words):
    result = tonnage("explain", "pod", name, *cluster)
    assert result.status == 2
    assert words in result.err
