import json
import random

import pytest
import yaml

from tests.cli.manifests import CATALOG, NODE_CLASS, node, pod, pool

KEYS = {"launch", "bind", "waiting", "evict", "remove", "warnings"}
PRICES = {"launchUsdPerHour", "lowerBoundUsdPerHour", "baselineUsdPerHour"}


@pytest.fixture
def catalog(write):
    return ["--catalog", write(CATALOG, name="sizes.csv")]


@pytest.fixture
def mixed(write, catalog):
    cluster = [
        pool(),
        NODE_CLASS,
        node("n1", "500m"),
        node("idle", "1m", {"karpenter.sh/nodepool": "default"}),
    ]
    return [
        "-f",
        write(*cluster, pod("tiny", "500m"), pod("big", "3"), pod("small"), pod("huge", "9")),
        *catalog,
    ]


def test_the_json_names_each_pending_pod_once(tonnage, mixed):
    plan = tonnage("plan", *mixed, "-o", "json").json
    assert plan["bind"] == [{"pod": "default/tiny", "node": "n1"}]
    assert [(wait["pod"], wait["reason"]) for wait in plan["waiting"]] == [("default/huge", "Resources")]
    assert plan["remove"] == [{"node": "idle", "reason": "Empty"}]
    assert [plan[key] for key in sorted(PRICES)] == [0.4, 0.3, 0.3]
    assert plan["launch"][0] == {
        "name": "default-1",
        "nodePool": "default",
        "nodeGroup": None,
        "instanceType": "Standard_D4s_v5",
        "zone": "eastus-1",
        "capacityType": "on-demand",
        "usdPerHour": 0.2,
        "effectiveUsdPerHour": 0.2,
        "pods": ["default/big"],
        "standIns": 0,
        "daemonSetPods": 0,
        "fallbackInstanceTypes": ["Standard_D8s_v5"],
    }


def test_every_key_is_present_when_there_is_nothing_to_do(tonnage, write):
    assert tonnage("plan", "-f", write(node("n1")), "-o", "json").json.keys() >= KEYS | PRICES


def test_the_table_shows_purchases_reasons_and_price_bounds(tonnage, mixed):
    out = tonnage("plan", *mixed).out
    assert out.startswith("4 pending pods: 1 to bind now, 2 on new nodes, 1 waiting")
    for words in (
        "Standard_D4s_v5",
        "fix: Request at most",
        "a model of Karpenter",
        "25.0% less",
        "Lower bound",
    ):
        assert words in out
    assert "approximate" not in out


def test_many_launches_are_folded_by_size(tonnage, write, catalog):
    out = tonnage("plan", "-f", write(*(pod(f"p-{n}", "7") for n in range(30))), *catalog).out
    assert [line.split()[3] for line in out.splitlines() if "Standard_D8s_v5" in line] == ["30"]


def test_the_default_pool_and_built_in_prices_are_stated(tonnage, write):
    path = write(pod("p"))
    table = tonnage("plan", "-f", path)
    assert "a pool named default is assumed" in table.err
    assert "approximate" in table.out
    assert "approximate" in tonnage("plan", "-f", path, "-o", "json").json["priceNote"]


def test_the_region_names_the_zones(tonnage, write):
    plan = tonnage("plan", "-f", write(pod("p")), "--region", "westeurope", "-o", "json").json
    assert plan["launch"][0]["zone"] == "westeurope-1"


@pytest.mark.parametrize(
    ("labels", "flags", "region", "factor"),
    [
        ({"region": "westeurope"}, [], "westeurope", 1.21),
        ({"zone": "uksouth-2"}, [], "uksouth", 1.17),
        ({"zone": "rack-2"}, [], "eastus", 1),
        ({"region": "newland"}, [], "newland", 1),
        ({"region": "westeurope"}, ["--region=JapanEast"], "japaneast", 1.29),
    ],
)
def test_zones_and_built_in_prices_follow_the_nodes_region(tonnage, write, labels, flags, region, factor):
    full = node("n1", "1m", {f"topology.kubernetes.io/{key}": value for key, value in labels.items()})
    wanted = pod("p", nodeSelector={"node.kubernetes.io/instance-type": "Standard_D4s_v5"})
    on_demand = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}
    path = write(pool("default", on_demand), NODE_CLASS, full, wanted)
    plan = tonnage("plan", "-f", path, *flags, "-o", "json").json
    assert plan["launch"][0]["zone"].startswith(f"{region}-")
    assert plan["launchUsdPerHour"] == pytest.approx(0.192 * factor, abs=1e-4)
    assert (region in plan["priceNote"]) == (factor != 1)
    assert any("The nodes are in" in warning for warning in plan["warnings"]) == bool(flags)


def test_the_surcharge_counts_in_the_objective(tonnage, mixed):
    plan = tonnage("plan", *mixed, "--node-surcharge", "0.15", "-o", "json").json
    assert (plan["launchUsdPerHour"], plan["effective"]["launchUsdPerHour"]) == (0.4, 0.55)


def test_waiting_pods_fail_the_run_only_when_asked_to(tonnage, mixed):
    assert [tonnage("plan", *mixed, *flags).status for flags in ([], ["--fail-on", "waiting"])] == [0, 1]


def test_users_text_stays_text(tonnage, write):
    hostile = pod("p", schedulingGates=[{"name": "[bold]x[/]\x1b[2J"}])
    result = tonnage("plan", "-f", write(hostile))
    assert "[bold]x[/]" in result.out + result.err
    assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--now", "noon"], "--now"),
        (["--region", "east us"], "--region"),
        (["--node-surcharge", "nan"], "--node-surcharge"),
        (["--node-surcharge", "-1"], "--node-surcharge"),
        (["--catalog", "absent.csv"], "absent.csv"),
        (["-o", "xml"], "xml"),
    ],
)
def test_a_bad_flag_exits_2_and_is_named(tonnage, write, flags, named):
    result = tonnage("plan", "-f", write(pod("p")), *flags)
    assert (result.status, result.out) == (2, "")
    assert named in result.err


def test_a_bad_manifest_exits_2_with_file_object_and_field(tonnage, write):
    result = tonnage("plan", "-f", write(pod("p", "lots")))
    assert result.status == 2
    assert "input.yaml: Pod/default/p: spec.containers[0].resources.requests.cpu" in result.err


def test_online_boutique_is_placed_whole_on_upstreams_example_pool(tonnage, shared):
    files = ["karpenter-examples/general-purpose.yaml", "manifests/online-boutique.yaml"]
    plan = tonnage(
        "plan", *(arg for name in files for arg in ("-f", shared / "data" / name)), "-o", "json"
    ).json
    assert (sum(len(launch["pods"]) for launch in plan["launch"]), plan["waiting"]) == (12, [])


def test_the_reported_cases_pass_with_their_objects_shuffled(tonnage, shared, write):
    cases = json.loads((shared / "cases/expected.json").read_text())
    for name, want in cases.items():
        if want["topic"] not in ("fit", "quota", "queues", "groups", "shrink"):
            continue
        objects = list(yaml.safe_load_all((shared / f"cases/{name}.yaml").read_text()))
        random.Random(name).shuffle(objects)
        flags = ["--catalog", shared / "cases/sizes.csv", *want.get("args", ())]
        for flag in ("usage", "scale-sets"):
            if (listing := shared / f"cases/{name}.{flag}.json").exists():
                flags += [f"--{flag}", listing]
        plan = tonnage("plan", "-f", write(*objects), *flags, "-o", "json").json
        counted = "bind", "waiting", "evict", "remove"
        got = name, plan["launchUsdPerHour"], [len(plan[key]) for key in counted]
        assert got == (name, pytest.approx(want["usd"]), [want.get(key, 0) for key in counted])
        assert {int(launch["zone"][-1]) for launch in plan["launch"]} <= set(want.get("zones", (1, 2, 3)))


def test_the_daemons_of_aks_are_counted_on_new_nodes(tonnage, write):
    on_aks = {"matchExpressions": [{"key": "kubernetes.azure.com/cluster", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_aks]}}
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": pod("", affinity={"nodeAffinity": required})["spec"],
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    proxy = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "proxy"}, "spec": spec}
    assert tonnage("plan", "-f", write(proxy, pod("p")), "-o", "json").json["launch"][0]["daemonSetPods"] == 1


def test_no_row_of_a_catalogue_is_left_out_in_silence(tonnage, write):
    rows = "Standard_F1s,,1,2048,0,amd64,0.05\nStandard_Mine,,4,16384,0,amd64,0.05\n"
    inputs = "-f", write(pool(), NODE_CLASS, pod("p")), "--catalog", write(CATALOG + rows, name="sizes.csv")
    plan = tonnage("plan", *inputs, "-o", "json").json
    assert plan["sizesLeftOut"].keys() == {"Standard_F1s", "Standard_Mine"}
    assert ["Standard_Mine" in warning for warning in plan["warnings"]] == [True]
    assert "Left out of the catalogue: Standard_F1s, because" in tonnage("plan", *inputs).out


SIZE = "node.kubernetes.io/instance-type"


def among(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("agentpool", "etl", "or select karpenter.sh/nodepool=default instead"),
        ("kubernetes.azure.com/agentpool", "etl", "or select karpenter.sh/nodepool=default instead"),
        ("karpenter.sh/nodepool", "etl", "or add a NodePool"),
        ("kubernetes.azure.com/os-sku", "AzureLinux", "whose AKSNodeClass"),
        ("kubernetes.io/os", "windows", "Accept kubernetes.io/os=linux"),
        ("accelerator", "nvidia", "Drop the requirement"),
        (SIZE, "Standard_D2s_v4", "--catalog"),
        (SIZE, "standard_d2s_v5", "Write Standard_D2s_v5"),
        ("karpenter.azure.com/sku-family", "M", "--catalog"),
        (SIZE, "Standard_D8s_v5", "allow it in NodePool"),
        ("team", "etl", "allow it in NodePool"),
    ],
)
def test_allowing_a_label_in_the_pool_is_suggested_only_where_it_works(
    tonnage, write, catalog, key, value, fix
):
    def planned(*requirements):
        path = write(pool("default", *requirements), NODE_CLASS, pod("p", nodeSelector={key: value}))
        return tonnage("plan", "-f", path, *catalog, "-o", "json")

    (wait,) = planned(among(SIZE, "Standard_D2s_v5")).json["waiting"]
    tried = planned(among(key, value))
    assert fix in wait["fix"]
    assert ("allow it" in wait["fix"]) == (tried.status == 0 and not tried.json["waiting"])


@pytest.mark.parametrize("others", [[], ["Standard_D2s_v5"]])
def test_a_pools_size_that_the_catalogue_lacks_is_called_that(tonnage, write, catalog, others):
    path = write(pool("default", among(SIZE, "Standard_D2s_v4", *others)), NODE_CLASS, pod("p"))
    plan = tonnage("plan", "-f", path, *catalog, "-o", "json").json
    (warning,) = plan["warnings"]
    assert "the catalogue has no size Standard_D2s_v4" in warning
    assert ["--catalog" in wait["fix"] for wait in plan["waiting"]] == ([] if others else [True])
