"""Reads a Cluster Autoscaler command line, and warns of flags that have no effect."""

from collections.abc import Sequence
from typing import Any

from tonnage.app.autoscaler import Autoscaler
from tonnage.azure.nodegroups.specs import parse_specs
from tonnage.cli.flags.autoscaler_table import FLAGS
from tonnage.model.errors import InputError
from tonnage.model.group_policy import Expander, GroupPolicy

_OF_USE_WITHOUT_GROUPS = {"v", "address", "kubeconfig", "cloud-provider", "namespace", "logging-format"}
_LEAST_MARGIN = 1.2


def read_autoscaler(given: Sequence[tuple[str, str]]) -> Autoscaler:
    """Parses Cluster Autoscaler's flags from their names and values, in the order written."""
    values: dict[str, Any] = {}
    for name, text in given:
        flag = FLAGS[name]
        try:
            value = flag.read(text)
        except InputError as error:
            raise error.within(field=f"--{name}") from None
        if flag.repeats:
            value = (*values.get(flag.field, ()), *(value if isinstance(value, tuple) else [value]))
        if flag.field:
            values[flag.field] = value
    if values.get("balancing_labels") and values.get("balancing_ignore_labels"):
        problem = "cannot be combined with --balancing-ignore-label"
        raise InputError(problem, "Drop one of them", field="--balancing-label")
    warnings = _warnings(list(dict(given)), values)
    if chain := [Expander(name) for name in values.pop("expanders", ()) if name != "grpc"]:
        values["expanders"] = tuple(chain)
    policy = GroupPolicy(
        **{name: values.pop(name) for name in GroupPolicy.__struct_fields__ if name in values}
    )
    specs = parse_specs(values.pop("nodes", ()), values.pop("discovery", ()))
    autoscaler = Autoscaler(policy=policy, specs=specs, warnings=tuple(warnings), **values)
    if autoscaler.elects:
        _check_lease_times(autoscaler)
    return autoscaler


def _check_lease_times(flags: Autoscaler) -> None:
    deadline, field = flags.leader_elect_renew_deadline, "--leader-elect-renew-deadline"
    if deadline >= (duration := flags.leader_elect_lease_duration):
        remedy = "Make it shorter, so that a leader stops before another starts"
        problem = f"{deadline:g}s is not below --leader-elect-lease-duration ({duration:g}s)"
        raise InputError(problem, remedy, field=field)
    if deadline <= _LEAST_MARGIN * (period := flags.leader_elect_retry_period):
        problem = f"{deadline:g}s leaves no time to renew after --leader-elect-retry-period ({period:g}s)"
        raise InputError(problem, f"Make it more than {_LEAST_MARGIN} times as long", field=field)


def _warnings(names: Sequence[str], values: dict[str, Any]) -> list[str]:
    warnings = [f"--{name} has no meaning here: {why}." for name in names if (why := FLAGS[name].why_not)]
    if "grpc" in values.get("expanders", ()):
        warnings.append(f"--expander: grpc is left out, as {FLAGS['grpc-expander-url'].why_not}.")
    has_groups = bool(values.get("nodes") or values.get("discovery"))
    honoured = [f"--{name}" for name in names if FLAGS[name].field and name not in _OF_USE_WITHOUT_GROUPS]
    terms = [name for name in honoured if name.startswith("--leader-elect-")]
    if terms and not values.get("leader_elect", has_groups):
        warnings.append(f"{', '.join(terms)}: no effect without --leader-elect.")
    idle = [name for name in honoured if not name.startswith("--leader-elect")]
    if idle and not has_groups:
        warnings.append(
            f"{', '.join(idle)}: no effect without node groups. "
            "Name some with --nodes or --node-group-auto-discovery."
        )
    return warnings
