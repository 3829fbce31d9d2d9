import json

import pytest

from tests.cli.manifests import CATALOG, node, pod

SETS = "/subscriptions/s/resourceGroups/nodes/providers/Microsoft.Compute/virtualMachineScaleSets"


def scale_set(name, size="Standard_D4s_v5", capacity=0, **fields):
    sku = {"name": size, "capacity": capacity}
    return {"id": f"{SETS}/{name}", "name": name, "location": "eastus", "zones": ["1"], "sku": sku, **fields}


ONE_POD = (pod("web"),)
WORK, SMALL = scale_set("work"), scale_set("small", "Standard_D2s_v5", tags={"auto": "yes"})


@pytest.fixture
def plan(tonnage, write):
    def plan(listing, *flags, objects=ONE_POD, command=("plan",)):
        sets = write(listing if isinstance(listing, str) else json.dumps(listing), name="sets.json")
        files = "-f", write(*objects), "--catalog", write(CATALOG, name="sizes.csv"), "--scale-sets", sets
        return tonnage(*command, *files, "-o", "json", *flags)

    return plan


def groups(result):
    return [launch["nodeGroup"] for launch in result.json["launch"]]


def test_the_cheapest_named_group_grows_and_no_pool_is_assumed(plan):
    result = plan([WORK, SMALL], "--nodes=0:3:work", "--nodes", "0:3:small").json
    [launch] = result["launch"]
    assert (launch["nodeGroup"], launch["nodePool"], launch["usdPerHour"]) == ("small", None, 0.1)
    assert result["warnings"] == []


def test_a_group_is_discovered_by_its_tags(plan):
    assert groups(plan([WORK, SMALL], "--node-group-auto-discovery=label:auto=yes,min=0,max=2")) == ["small"]


def test_the_autoscalers_flags_shape_the_plan(plan):
    twins, pods = [WORK, scale_set("twin")], [pod(f"web-{n}", cpu="3") for n in range(4)]
    flags = "--nodes=0:9:work", "--nodes=0:9:twin", "--balance-similar-node-groups", "--max-nodes-total=2"
    assert sorted(groups(plan(twins, *flags, objects=pods))) == ["twin", "work"]


def test_a_missing_group_is_named_with_the_nearest_and_stops_no_other(plan):
    result = plan([WORK, SMALL], "--nodes=1:3:smal", "--nodes=0:3:work")
    assert groups(result) == ["work"]
    [warning] = result.json["warnings"]
    assert "smal" in warning.replace("small", "")
    assert "small" in warning


def test_a_node_joins_its_group_by_provider_id_and_an_instance_without_one_is_awaited(plan):
    member = node("n0", cpu="4") | {"spec": {"providerID": f"azure://{SETS.lower()}/work/virtualMachines/0"}}
    objects = member, pod("first", cpu="3", nodeName="n0"), pod("second", cpu="3")
    [wait] = plan([scale_set("work", capacity=1)], "--nodes=0:1:work", objects=objects).json["waiting"]
    assert wait["reason"] == "NodeGroupMax"
    [wait] = plan([scale_set("work", capacity=2)], "--nodes=0:5:work", objects=objects).json["waiting"]
    assert wait["reason"] == "NodeStarting"


def test_explain_and_simulate_take_the_same_flags(plan):
    answer = plan([WORK], "--nodes=0:3:work", command=("explain", "pod", "web")).json
    assert "of node group work" in answer["message"]
    outcome = plan([WORK], "--nodes=0:3:work", command=("simulate",)).json
    assert (outcome["podsBound"], outcome["nodesLaunched"], outcome["violations"]) == (1, 1, [])


@pytest.mark.parametrize(
    "listing",
    [WORK, {"value": [WORK]}, [WORK, WORK], json.dumps([SMALL]) + "\n" + json.dumps([WORK])],
    ids=["az vmss show", "az rest", "twice", "two listings"],
)
def test_other_forms_of_the_listing_are_read(plan, listing):
    assert groups(plan(listing, "--nodes=0:3:work")) == ["work"]


@pytest.mark.parametrize(
    ("listing", "complaint"),
    [
        ("", "it is empty"),
        ('[{"name": "work"', "ends before it is complete"),
        ("Name  ResourceGroup\n----  -----\nwork  nodes\n", "entry 1: name: the scale set has no name"),
        ([scale_set("work", capacity="many")], "work: sku.capacity: expected int"),
        ([scale_set("work", capacity=2**31)], "work: sku.capacity: 2147483648 is not a size"),
        ([WORK, scale_set("work", capacity=3)], "two different scale sets have this name"),
        ([scale_set("work", type="Microsoft.Compute/virtualMachines")], "this is no scale set"),
    ],
)
def test_a_bad_listing_is_refused_with_its_place(plan, listing, complaint):
    result = plan(listing, "--nodes=0:3:work")
    assert result.status == 2
    assert "sets.json: " in result.err
    assert complaint in result.err


def test_groups_and_their_listing_come_together(plan, tonnage, write):
    assert "no scale set is named" in plan([WORK]).err
    assert "--scale-sets" in tonnage("plan", "-f", write(pod("web")), "--nodes=0:1:work").err
