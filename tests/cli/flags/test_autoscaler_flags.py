import re
from pathlib import Path

import pytest
from msgspec import structs

from tonnage.app.autoscaler import Autoscaler
from tonnage.cli.flags.autoscaler_table import FLAGS
from tonnage.cli.flags.go_flags import read_autoscaler, split, with_run
from tonnage.model.group_policy import Bounds, Expander, GpuBounds, GroupPolicy
from tonnage.model.resources import GIB

OWN = {"--kubeconfig": True, "-v": False, "-f": True}


def read(line):
    given, rest = split(["--nodes=0:3:work", *line.split()], OWN)
    assert rest == []
    return read_autoscaler(given)


POLICIES = {
    "--scan-interval=1m30s": {"scan_interval": 90},
    "--scan-interval 500ms": {"scan_interval": 0.5},
    "--scan_interval=1s --scan-interval=2s": {"scan_interval": 2},
    "--scale-down-delay-after-add=0": {"scale_down_delay_after_add": 0},
    "--balance-similar-node-groups --max-nodes-total 7": {
        "balance_similar_node_groups": True,
        "max_nodes_total": 7,
    },
    "--skip-nodes-with-system-pods=false": {"skip_nodes_with_system_pods": False},
    "--scale-down-enabled=0": {"scale_down_enabled": False},
    "--expendable-pods-priority-cutoff -5": {"expendable_pods_priority_cutoff": -5},
    "--max-nodes-total=0x10": {"max_nodes_total": 16},
    "--max-nodes-total=010": {"max_nodes_total": 8},
    "--scale-down-non-empty-candidates-count=-1": {"scale_down_non_empty_candidates_count": 0},
    "--scale-down-utilization-threshold=.7": {"scale_down_utilization_threshold": 0.7},
    "--expander=priority,least-waste": {"expanders": (Expander.PRIORITY, Expander.LEAST_WASTE)},
    "--cores-total=4:64 --memory-total=1:8": {
        "cores_total": Bounds(4, 64),
        "memory_total": Bounds(GIB, 8 * GIB),
    },
    "--gpu-total=a:0:8 --gpu-total=b:1:2": {"gpu_total": (GpuBounds("a", 0, 8), GpuBounds("b", 1, 2))},
    "--allowed-scheduler-names=a,b --allowed-scheduler-names c": {"allowed_scheduler_names": ("a", "b", "c")},
    "--ignore-taint=old_one --startup-taint=new": {"startup_taints": ("old_one", "new")},
    "--blocking-system-pod-distruption-timeout=1s": {"blocking_system_pod_disruption_timeout": 1},
}


@pytest.mark.parametrize(("line", "changed"), POLICIES.items())
def test_go_syntax_is_read(line, changed):
    autoscaler = read(line)
    assert (autoscaler.policy, autoscaler.warnings) == (GroupPolicy(**changed), ())


@pytest.mark.parametrize("line", ["--v=4", "-v=4", "--v 4", "-v 4", "-v4"])
def test_verbosity_is_read_in_each_spelling(line):
    assert read(line).v == 4


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8085", ("", 8085)), ("8085", ("127.0.0.1", 8085)), ("[::1]:1", ("::1", 1)), ("a.b:2", ("a.b", 2))],
)
def test_only_a_written_host_or_a_leading_colon_leaves_loopback(text, address):
    assert read(f"--address={text}").address == address


def test_a_commands_own_flags_and_their_values_are_left_alone():
    line = ["-v", "--kubeconfig", "--nodes", "-f", "-v4", "name", "--", "--expander=x"]
    assert split(line, OWN) == ([], line)


def test_what_has_no_meaning_is_accepted_with_one_warning_that_says_why():
    autoscaler = read(
        "--leader-elect-resource-lock=x --logtostderr --logtostderr=true --expander=grpc,random"
    )
    assert autoscaler.policy == GroupPolicy(expanders=(Expander.RANDOM,))
    leader, logging, grpc = autoscaler.warnings
    assert leader == "--leader-elect-resource-lock has no meaning here: Tonnage always elects by a Lease."
    assert logging.startswith("--logtostderr has no meaning here")
    assert "grpc is left out" in grpc


@pytest.mark.parametrize(
    ("flags", "elects", "warns"),
    [
        ({}, False, False),
        ({"leader-elect": "true", "namespace": "ops", "leader-elect-retry-period": "1s"}, True, False),
        ({"leader-elect-retry-period": "1s"}, False, True),
        ({"nodes": "0:1:work"}, True, False),
        ({"nodes": "0:1:work", "leader-elect": "false"}, False, False),
    ],
)
def test_a_leader_is_elected_when_asked_for_and_by_default_with_groups(flags, elects, warns):
    autoscaler = read_autoscaler(list(flags.items()))
    assert (autoscaler.elects, bool(autoscaler.warnings)) == (elects, warns)


def test_group_flags_without_a_group_earn_a_warning():
    [warning] = read_autoscaler([("v", "2"), ("expander", "random")]).warnings
    assert warning.startswith("--expander: no effect without node groups")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--scale-down-uneeded-time=1m", "The nearest is --scale-down-unneeded-time"),
        ("--schedular-only", "The nearest is --scheduler-only"),
        ("--cloud-provider=aws", "runs on azure only"),
        ("--scan-interval=10", '--scan-interval: "10" is not a duration'),
        ("--scan-interval=0s", "10ms or more"),
        ("--scan-interval --v=1", "--scan-interval: its value is missing"),
        ("--scale-down-unneeded-time=-1m", "0s or more"),
        ("--scale-down-enabled false", "Write --scale-down-enabled=false"),
        ("--scale-down-enabled=no", "neither true nor false"),
        ("--leader-elect=maybe", "neither true nor false"),
        ("--leader-elect --leader-elect-lease-duration=10s", "10s is not below"),
        ("--leader-elect --leader-elect-retry-period=9s", "leaves no time to renew"),
        ("--scale-down-utilization-threshold=50", "0.5 for 50%"),
        ("--scale-down-utilization-threshold=nan", "not a number"),
        ("--max-nodes-total=09", "not a whole number"),
        ("--expander=least-wast", "The nearest is least-waste"),
        ("--expander=", "there is no expander"),
        ("--expander=random,random", "listed twice"),
        ("--cores-total=9:1", "above the maximum"),
        ("--address=:99999", "up to 65535"),
        ("--namespace=a/b", "not a namespace's name"),
        ("--queue-namespace=a/b", '--queue-namespace: "a/b" is not'),
        ("--nodes=5:work", "MIN:MAX:NAME"),
        ("--balancing-label=a --balancing-ignore-label=b", "cannot be combined"),
        ("--scheduler-only --nodes=0:1:work", "cannot be combined with node groups"),
    ],
)
def test_a_bad_flag_stops_the_start_with_its_remedy(tonnage, line, complaint):
    result = tonnage("run", "--kubeconfig=absent", *line.split())
    assert result.status == 2
    assert complaint in result.err


def test_flags_without_a_command_mean_run():
    assert with_run(["--v=4"]) == ["run", "--v=4"]
    for line in ([], ["--help"], ["--version"], ["plan", "--v=4"]):
        assert with_run(line) == line


def test_each_honoured_flag_sets_a_setting_and_each_setting_has_a_flag():
    settings = {field.name for kind in (GroupPolicy, Autoscaler) for field in structs.fields(kind)}
    fed = {flag.field for flag in FLAGS.values() if not flag.why_not}
    assert fed ^ settings == {"seed", "policy", "warnings", "specs", "nodes", "discovery"}


def test_the_manual_lists_every_flag_truthfully():
    manual = (Path(__file__).parents[3] / "docs" / "node-groups.md").read_text()
    honoured, accepted = (
        manual.split(f"### {title}\n")[1].split("\n#")[0] for title in ("Honoured", "Accepted")
    )

    def listed(section):
        rows = (line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `"))
        return {name: row[-1] for row in rows for name in re.findall(r"`--([a-z-]+)", row[0])}

    assert listed(honoured).keys() == {name for name, flag in FLAGS.items() if not flag.why_not}
    reasons = {name: words.replace("`", "").lower() for name, words in listed(accepted).items()}
    assert reasons == {name: flag.why_not.lower() for name, flag in FLAGS.items() if flag.why_not}
