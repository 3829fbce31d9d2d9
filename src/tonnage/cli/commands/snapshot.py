"""`tonnage snapshot`, and the reading of a cluster that `explain` shares with it."""

import asyncio
import contextlib
import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from tonnage.cli.flags import go_values, options
from tonnage.cli.flags.groups import takes
from tonnage.cli.render.console import say, say_warnings
from tonnage.inputs.snapshot import gap_note
from tonnage.model.errors import InputError
from tonnage.model.wording import count

if TYPE_CHECKING:
    from tonnage.kube.informers.snapshot import Snapshot


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterFlags:
    kubeconfig: Annotated[
        str | None, typer.Option("--kubeconfig", metavar="FILE", help="Read the cluster that this names.")
    ] = None
    context: Annotated[
        str | None, typer.Option("--context", metavar="NAME", help="Read the cluster of this context.")
    ] = None
    queue_namespace: options.QueueNamespace = "yunikorn"
    autoscaler_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where the priority expander's ConfigMap is.")
    ] = "kube-system"

    def take_snapshot(self) -> "Snapshot":
        from tonnage.kube.client.http import connect
        from tonnage.kube.informers.snapshot import take

        for flag, name in ("queue", self.queue_namespace), ("autoscaler", self.autoscaler_namespace):
            options.parsed(f"--{flag}-namespace", go_values.namespace, name)

        async def read() -> "Snapshot":
            async with connect(self.kubeconfig, self.context) as client:
                say(f"Reading context {client.context} at {client.server}")
                return await take(client, self.queue_namespace, self.autoscaler_namespace)

        return asyncio.run(read())


@takes(ClusterFlags)
def snapshot(
    cluster: ClusterFlags,
    to: Annotated[
        str, typer.Option("--to", metavar="FILE", help="The file to write, or - for standard output.")
    ],
) -> None:
    """Save a cluster as one file for -f. Changes nothing, and leaves out what may hold a secret."""
    with contextlib.nullcontext(sys.stdout.buffer) if to == "-" else _replacing(to) as file:
        taken = cluster.take_snapshot()
        file.writelines(taken.chunks())
    pods, nodes = (count(taken.counts[kind], kind.lower()) for kind in ("Pod", "Node"))
    where = "standard output" if to == "-" else to
    say(f"Wrote {count(len(taken.items), 'object')}, with {nodes} and {pods}, to {where}")
    say_warnings([str(gap_note(taken.heading))] if taken.heading.gaps else [])


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """A file that only its owner can read, and that takes the place of `path` once it is whole."""
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise InputError("is not a regular file", "Name a file, or - for standard output", file=path)
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".tonnage-snapshot-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        remedy = "Check the folder, its permissions and its free space"
        raise InputError(f"cannot be written ({error.strerror})", remedy, file=path) from None
