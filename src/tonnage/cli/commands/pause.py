"""`tonnage pause` and `tonnage resume`."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer
from msgspec import structs

from tonnage.cli.flags import go_values, options
from tonnage.cli.flags.groups import takes
from tonnage.cli.render.console import say, say_warnings, show
from tonnage.model.errors import InputError
from tonnage.ports.pause import Pause

_LONGEST_REASON = 200


@dataclass(frozen=True, kw_only=True)
class Target:
    kubeconfig: options.Kubeconfig = None
    context: options.Context = None
    namespace: Annotated[
        str, typer.Option("-n", "--namespace", metavar="NAME", help="The --namespace of `tonnage run`.")
    ] = "kube-system"
    wait: Annotated[
        str, typer.Option(metavar="TIME", help="For Tonnage to confirm. Exits 1 if it does not; 0s skips it.")
    ] = "10s"


@takes(Target)
def pause(
    target: Target,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown in the log and on waiting pods.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Bind no pods either.")] = False,
) -> None:
    """Stop buying and removing nodes and evicting pods, at once and until `resume`."""
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        remedy = f"Give one line of at most {_LONGEST_REASON} characters"
        raise InputError("is too long, or is not plain text", remedy, field="--reason")

    def change(before: Pause | None) -> Pause:
        if before is None or before.until is not None:
            return Pause(since=time.time(), reason=reason, everything=everything)
        return structs.replace(before, reason=reason or before.reason, everything=everything)

    asyncio.run(_tell(target, change))


@takes(Target)
def resume(target: Target) -> None:
    """End a pause."""

    def change(before: Pause | None) -> Pause | None:
        return structs.replace(before, until=time.time()) if before and before.until is None else None

    asyncio.run(_tell(target, change))


async def _tell(target: Target, change: Callable[[Pause | None], Pause | None]) -> None:
    from tonnage.kube import pause as switch
    from tonnage.kube.client import preflight
    from tonnage.kube.client.errors import ApiError, ForbiddenError, NotFoundError
    from tonnage.kube.client.http import connect

    namespace = options.parsed("--namespace", go_values.namespace, target.namespace)
    patience = options.seconds(target.wait, "--wait")
    async with connect(target.kubeconfig, target.context) as client:
        place = f"context {client.context}, namespace {namespace}"
        say(f"Using {place}")
        try:
            if (wanted := change(await switch.read(client, namespace))) is None:
                show(f"Nothing is paused in {place}.")
                return
            revision = await switch.write(client, namespace, wanted)
        except ForbiddenError as error:
            remedy = f"Ask for the rights to get, create and patch the ConfigMap {switch.NAME}"
            raise InputError(error.detail, remedy, obj=place) from None
        except NotFoundError as error:
            raise InputError(error.detail, "Give the --namespace of `tonnage run`", obj=place) from None
        except ApiError as error:
            raise preflight.unusable(client, error) from None
        is_pause = wanted.until is None
        try:
            if patience:
                await asyncio.wait_for(switch.confirmation(client, namespace, revision), patience)
        except (TimeoutError, ApiError) as error:
            why = (
                f"its Events cannot be read ({error})"
                if isinstance(error, ApiError)
                else "none has confirmed it"
            )
            say_warnings(
                [
                    f"the {'pause' if is_pause else 'end of the pause'} is stored for any Tonnage that runs "
                    f"with --namespace={namespace}, but {why}. Check the namespace and its log."
                ]
            )
            raise typer.Exit(1) from None
    show(f"Paused: {switch.stopped(wanted)}. `tonnage resume` ends it." if is_pause else "Resumed.")
