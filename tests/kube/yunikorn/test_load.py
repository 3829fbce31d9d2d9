import pytest

from tests.kube.yunikorn.writing import judge, limits, loaded, rules, text
from tonnage.kube.yunikorn.verdict import Verdict
from tonnage.model.queues import Limit, NodeSort, PlacementRule, Preemption, RuleKind

GUID = "3f2504e0-4f89-41d3-9a0c-0305e82c3301"


@pytest.mark.parametrize("written", ["", "# nothing yet\n", "---\n", "{}"])
def test_an_empty_file_means_the_default(written):
    assert judge(written) == Verdict()


def test_amounts_are_named_and_counted_as_on_pods():
    written = "max: {vcore: 2, memory: 3 Gi, nvidia.com/gpu: 0, cpu: 9}, guaranteed: {vcore: 250m, pods: 010}"
    queue = loaded(text(f"name: a, resources: {{{written}}}")).queues["root.a"]
    assert queue.max == {"cpu": 2000, "memory": 3 * 2**30, "nvidia.com/gpu": 0}
    assert queue.guaranteed == {"cpu": 250, "pods": 10}


def test_a_root_is_inserted_and_takes_the_partitions_limits():
    limit = limits("users: [ana], maxresources: {vcore: 1}, maxapplications: 2")
    config = loaded(f"partitions: [{{queues: [{{name: a}}, {{name: root}}], {limit}}}]")
    assert {path: queue.is_parent for path, queue in config.queues.items()} == {
        "root": True,
        "root.a": False,
        "root.root": False,
    }
    assert config.queues["root"].limits == (Limit(users=("ana",), resources={"cpu": 1000}, applications=2),)
    assert config.rules == (PlacementRule(RuleKind.PROVIDED),)
    assert hash(config)


def test_capitals_and_odd_names_are_harmless():
    limit = limits("users: [no], maxapplications: 1")
    config = loaded(
        f"partitions: [{{queues: [{{name: Root, queues: [{{name: ETL, {limit}}}, {{name: 010}}]}}]}}]"
    )
    assert list(config.queues) == ["root", "root.etl", "root.010"]
    assert config.queues["root.etl"].limits[0].users == ("no",)


def test_own_keys_win_over_merged_ones():
    config = loaded(text("<<: &base {name: x, maxapplications: 3}, name: a", "name: b, <<: *base"))
    assert [config.queues[path].max_applications for path in ("root.a", "root.b")] == [3, 3]


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        ("", set()),
        (" ", set()),
        ("*", {"ana", "bo", "robot", "guid"}),
        ("x *", {"ana", "bo", "robot", "guid"}),
        ("ana", {"ana"}),
        (" ana", set()),
        (" staff", {"bo"}),
        ("ana,x staff,y", {"ana", "bo"}),
        ("ana,*", {"ana"}),
        ("system:serviceaccount:etl:spark", {"robot"}),
        (" system:serviceaccounts:etl", {"robot"}),
        (GUID, {"guid"}),
    ],
)
def test_whom_an_acl_admits(acl, admitted):
    people = {
        "ana": ("ana", []),
        "bo": ("bo", ["staff"]),
        "robot": ("system:serviceaccount:etl:spark", ["system:serviceaccounts:etl"]),
        "guid": (GUID, []),
    }
    root = loaded(text(root=f"submitacl: '{acl}'")).queues["root"]
    assert {who for who, identity in people.items() if root.submit_acl.admits(*identity)} == admitted


@pytest.mark.parametrize(
    ("written", "passed"),
    [
        ("", {"ana", "a.a", GUID}),
        ("type: deny", set()),
        ("type: Deny, users: [ana]", {"a.a", GUID}),
        ("users: [a.a]", {"a.a"}),
        ("users: ['^a.a']", {"ana", "a.a"}),
        (f"users: [{GUID}]", {GUID}),
        ("users: [a b, 'c*']", set()),
        ("users: [x], groups: ['^of-an']", {"ana"}),
    ],
)
def test_whom_a_filter_passes(written, passed):
    (rule,) = loaded(rules(f"name: User, filter: {{{written}}}")).rules
    assert {user for user in ("ana", "a.a", GUID) if rule.filter.passes(user, [f"of-{user}"])} == passed


def test_a_chain_of_rules():
    (rule,) = loaded(
        rules("name: Tag, value: Namespace, create: yes, parent: {name: fixed, value: Teams}")
    ).rules
    assert rule == PlacementRule(
        RuleKind.TAG, True, "namespace", PlacementRule(RuleKind.FIXED, value="teams")
    )


def test_what_children_inherit():
    properties = (
        "application.sort.policy: fair, application.sort.priority: disabled, priority.policy: fence,"
        "priority.offset: -5, preemption.policy: fence, preemption.delay: 1m, quota.preemption.delay: 2m"
    )
    children = "{name: b}, {name: c, properties: {preemption.delay: 0s, application.sort.policy: stateaware}}"
    queues = loaded(
        text(
            f"name: a, properties: {{{properties}}}, queues: [{children}]",
            "name: safe, properties: {preemption.policy: Disabled}, queues: [{name: d}]",
        )
    ).queues
    a, b, c = (queues[path].policy for path in ("root.a", "root.a.b", "root.a.c"))
    assert (a.priority_fence, a.priority_offset, a.preemption) == (True, -5, Preemption.FENCE)
    assert (b.priority_fence, b.priority_offset, b.preemption) == (False, 0, Preemption.DEFAULT)
    assert (b.fair, b.by_priority, b.preemption_delay, b.quota_preemption_delay) == (True, False, 60, 120)
    assert (c.fair, c.preemption_delay) == (False, 30)
    assert queues["root.safe.d"].policy.preemption is Preemption.DISABLED


def test_a_template_inherits_only_the_opt_in_to_priority_preemption():
    opt = "tonnage.preemption.priority"
    queues = loaded(
        text(
            "name: leaf",
            f"name: out, parent: true, properties: {{{opt}: disabled}}",
            f"name: own, parent: true, childtemplate: {{properties: {{{opt}: disabled}}}}",
            "name: plain, parent: true",
            root=f"properties: {{{opt}: enabled, application.sort.policy: fair}},"
            f" childtemplate: {{maxapplications: 3}}",
        )
    ).queues
    top, out, own = (queues[path].template for path in ("root", "root.out", "root.own"))
    assert queues["root.leaf"].policy.priority_preemption
    assert (top.policy.priority_preemption, top.policy.fair, top.max_applications) == (True, False, 3)
    assert (out.policy.priority_preemption, out.max_applications) == (False, 3)
    assert (own.policy.priority_preemption, own.max_applications) == (False, 0)
    assert queues["root.plain"].template is None


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("", None),
        ("type: fair", NodeSort(True)),
        ("type: binpacking", NodeSort(False)),
        ("resourceweights: {vcore: 4, cpu: 1}", NodeSort(True, {"cpu": 4.0})),
        ("resourceweights: {vcore: 0}", NodeSort(True)),
    ],
)
def test_node_sort(written, wanted):
    assert loaded(text(partition=f"nodesortpolicy: {{{written}}}")).node_sort == wanted


def test_preemption_switches():
    usual, flipped = (
        loaded(text()),
        loaded(text(partition="preemption: {enabled: false, quotapreemptionenabled: true}")),
    )
    assert (usual.preemption, usual.quota_preemption) == (True, False)
    assert (flipped.preemption, flipped.quota_preemption) == (False, True)
