"""Takes Cluster Autoscaler's flags off a command line, in Go's syntax, and leaves the rest to Typer."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from tonnage.app.autoscaler import Autoscaler
from tonnage.cli.flags import go_values
from tonnage.cli.flags.autoscaler import read_autoscaler
from tonnage.cli.flags.autoscaler_table import FLAGS
from tonnage.model.errors import InputError
from tonnage.model.wording import nearest

_GIVEN = "tonnage.autoscaler"
_HELP = {
    "--nodes MIN:MAX:NAME": "A node group: a scale set, or POOL/SIZE of a VMs pool. Repeatable.",
    "--node-group-auto-discovery label:TAG=VALUE": "Scale sets with these tags are node groups.",
    "--expander NAMES": "How to choose among groups. [default: price]",
    "--balance-similar-node-groups": "Keep similar groups equal in size.",
    "--leader-elect": "Act only while holding a Lease, for several replicas. [default: with node groups]",
    "--namespace NAME": "Where the Lease and the pause are kept. [default: kube-system]",
}


class GoCommand(TyperCommand):
    """A command that also takes Cluster Autoscaler's flags. Where both have a name, its own flag wins."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            name: not option.is_flag
            for option in self.get_params(ctx)
            if isinstance(option, TyperOption)
            for name in (*option.opts, *option.secondary_opts)
        }
        ctx.meta[_GIVEN], rest = split(args, own)
        return super().parse_args(ctx, rest)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Cluster Autoscaler's flags (docs/node-groups.md lists them all)"):
            formatter.write_dl(list(_HELP.items()))


def given_flags(context: typer.Context) -> Sequence[tuple[str, str]]:
    return tuple(context.meta.get(_GIVEN, ()))


def autoscaler_of(context: typer.Context) -> Autoscaler:
    return read_autoscaler(given_flags(context))


def with_run(args: Sequence[str]) -> list[str]:
    """Prepends `run` to bare flags, which a Cluster Autoscaler container with a swapped image passes."""
    starts_with_flag = args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version", "--")
    return ["run", *args] if starts_with_flag else list(args)


def split(args: Sequence[str], own: Mapping[str, bool]) -> tuple[list[tuple[str, str]], list[str]]:
    """Names and values of the table's flags, and the rest. `own` says which other flags take a value."""
    given, rest, left = [], [], deque(args)
    while left and left[0] != "--":
        word = left.popleft()
        if word == "-v" and left and left[0].isdigit():
            word = "--v"
        word = re.sub(r"^-v(?:=|(?=[0-9]))", "--v=", word)
        spelled, equals, value = word.partition("=")
        if spelled in own or not word.startswith("--"):
            rest.append(word)
            if own.get(word) and left:
                rest.append(left.popleft())
            continue
        name = spelled[2:].replace("_", "-")
        if name not in FLAGS:
            raise _unknown(spelled, [*own, *(f"--{known}" for known in FLAGS)])
        given.append((name, value if equals else _value(name, left)))
    return given, [*rest, *left]


def _value(name: str, left: deque[str]) -> str:
    flag = f"--{name}"
    if FLAGS[name].read is go_values.boolean:
        # Go would take the flag as true, whatever follows.
        if left and left[0].lower() in ("true", "false"):
            raise InputError("takes no separate value", f"Write {flag}={left[0].lower()}", field=flag)
        return "true"
    if not left or left[0].startswith("--"):
        raise InputError("its value is missing", f"Write {flag}=VALUE", field=flag)
    return left.popleft()


def _unknown(spelled: str, known: Sequence[str]) -> InputError:
    near = nearest(spelled, known)
    remedy = f"The nearest is {near}" if near else "See --help"
    return InputError("there is no such flag", remedy, field=spelled[:100])
