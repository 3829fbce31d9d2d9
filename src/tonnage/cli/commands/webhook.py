"""`tonnage webhook` and `tonnage webhook manifests`."""

import asyncio
import logging
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from tonnage.app.logs import log_to_stderr
from tonnage.app.process import until_signalled
from tonnage.cli.flags import go_values, options
from tonnage.inputs.text import read_utf8
from tonnage.model.errors import InputError
from tonnage.model.pods import SCHEDULER_NAME
from tonnage.model.wording import show_value

app = typer.Typer(invoke_without_command=True, subcommand_metavar="[manifests]")

_URL = re.compile(r"https://(\[[0-9a-fA-F:]+\]|[A-Za-z0-9.-]+)(:[0-9]{1,5})?(/[\w./-]*)?", re.ASCII)


@app.callback()
def webhook(
    command_line: typer.Context,
    cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="PEM. Read again when it changes.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    address: Annotated[
        str,
        typer.Option(metavar="[HOST:]PORT", help="A port alone is on loopback; :PORT is on every interface."),
    ] = "9089",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    queue_namespace: options.QueueNamespace = "yunikorn",
    scheduler_name: Annotated[
        str, typer.Option(metavar="NAME", help="The schedulerName that routed pods get.")
    ] = SCHEDULER_NAME,
    take_over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Also route the pods of this scheduler, or of any for *. Repeatable."
        ),
    ] = None,
) -> None:
    """Route pods to Tonnage, stamp their user and validate queues, as an admission webhook, until SIGTERM."""
    if command_line.invoked_subcommand:
        return
    if not (cert and key):
        remedy = "Give --cert and --key; `tonnage webhook manifests` makes a Secret with both"
        raise InputError("is missing", remedy, field="--key" if cert else "--cert")
    host, port = options.parsed("--address", go_values.address, address)
    queue_namespace = options.parsed("--queue-namespace", go_values.namespace, queue_namespace)
    scheduler_name = options.parsed("--scheduler-name", go_values.object_name, scheduler_name)

    from tonnage.app.probes import listen
    from tonnage.web.mutation import Routing
    from tonnage.web.tls import ReloadingTls
    from tonnage.web.webhook import Webhook, serve

    tls = ReloadingTls(cert, key)
    log_to_stderr(logging.INFO)
    with listen(host, port) as listener:
        served = Webhook(
            listener=listener,
            tls=tls.context,
            routing=Routing(scheduler_name, frozenset(take_over or ())),
            queue_namespace=queue_namespace,
            kubeconfig=kubeconfig,
            context=context,
        )
        asyncio.run(until_signalled(serve(served)))


@app.command()
def manifests(
    namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the webhook runs.")] = "kube-system",
    queue_namespace: options.QueueNamespace = "yunikorn",
    image: Annotated[str, typer.Option(metavar="REF", help="Add a Deployment that runs this image.")] = "",
    url: Annotated[
        str,
        typer.Option("--url", metavar="URL", help="Of a webhook outside the cluster, in place of a Service."),
    ] = "",
    cert_manager: Annotated[
        str, typer.Option(metavar="NAME", help="Use this Certificate of cert-manager, and make no Secret.")
    ] = "",
    also_trust: Annotated[
        str, typer.Option(metavar="FILE", help="The previous authority, to renew without a gap.")
    ] = "",
    guard_other_namespaces: Annotated[
        bool,
        typer.Option(
            "--guard-other-namespaces", help="Refuse queued pods that name a user where the webhook is off."
        ),
    ] = False,
) -> None:
    """Print the webhook's registration, roles and a new certificate, for `kubectl apply -f -`."""
    if url and image:
        raise InputError("cannot be combined with --image", "Drop one of them", field="--url")
    if also_trust and cert_manager:
        raise InputError("cannot be combined with --cert-manager", "Drop one of them", field="--also-trust")
    if url and not _URL.fullmatch(url):
        raise InputError(
            f"{show_value(url)} is not allowed", "Write it like https://host:9089", field="--url"
        )

    from tonnage.web import install
    from tonnage.web.tls import certificates_in

    plan = install.Installation(
        namespace=options.parsed("--namespace", go_values.namespace, namespace),
        queue_namespace=options.parsed("--queue-namespace", go_values.namespace, queue_namespace),
        url=url,
        image=image,
        certificate=cert_manager and options.parsed("--cert-manager", go_values.object_name, cert_manager),
        also_trusted=options.parsed("--also-trust", lambda path: certificates_in(read_utf8(path)), also_trust)
        if also_trust
        else b"",
        guards_others=guard_other_namespaces,
    )
    sys.stdout.write(install.manifests(plan))
