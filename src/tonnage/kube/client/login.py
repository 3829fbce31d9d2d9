"""One reading of a kubeconfig or of a pod's service account, by kubernetes_asyncio's loaders.

Importing those takes a second, so only `credentials` imports this module, and late.
"""

import asyncio
import base64
import contextlib
import json
import os
import signal
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.config_exception import ConfigException
from kubernetes_asyncio.config.exec_provider import ExecProvider
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from tonnage.kube.client.access import Access, Tls
from tonnage.model.errors import InputError

PLUGIN_TIMEOUT_S = 120.0  # Long enough to type a device code.
_CHECK = "Check it with `kubectl config view --minify`"
# The loader does not check the shape of what it reads.
_MALFORMED = (AssertionError, AttributeError, KeyError, TypeError)


def from_pod(folder: Path) -> Access:
    settings = Configuration()
    try:
        InClusterConfigLoader(str(folder / "token"), str(folder / "ca.crt"), False).load_and_set(settings)
        return _access(settings, "in-cluster")
    except (ConfigException, OSError) as error:
        remedy = "Set automountServiceAccountToken: true on the pod, or give a kubeconfig"
        raise InputError(_words(error), remedy, file=str(folder)) from error


async def from_kubeconfig(paths: str, context: str | None) -> Access:
    try:
        with tempfile.TemporaryDirectory(prefix="tonnage-") as scratch:
            loader = _Loader(KubeConfigMerger(paths), context, Path(scratch))
            return await loader.access()
    except InputError as error:
        raise error.within(file=paths) from error
    except yaml.YAMLError as error:
        # Its own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        problem = f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML"
        raise InputError(problem, "Correct it, or fetch the kubeconfig again", file=paths) from None
    except (ConfigException, OSError, ValueError) as error:
        raise InputError(_words(error), _CHECK, file=paths) from error
    except _MALFORMED as error:
        remedy = "Give a file with clusters, contexts and users, as `az aks get-credentials` writes"
        raise InputError("not a kubeconfig", remedy, file=paths) from error


class _Loader(KubeConfigLoader):
    """Replaces the stock loader, which leaves keys on disk and a cancelled exec plugin running."""

    cert_file: str | None
    key_file: str | None

    def __init__(self, files: KubeConfigMerger, context: str | None, scratch: Path) -> None:
        self._name, self._scratch = _choose_context(files, context), scratch
        self._lifetime_s: float | None = None
        super().__init__(files.config, self._name, config_base_path=None, config_persister=None)

    async def access(self) -> Access:
        cluster: Any = self._cluster
        if not str(cluster.safe_get("server")).startswith(("https://", "http://")):
            raise InputError("no server address that starts with https://", _CHECK, obj=self._place)
        if self._user and "as" in self._user:
            remedy = "Remove `as`, and give that user's own credentials"
            raise InputError("impersonation is not supported", remedy, obj=self._place)
        self._unpack(cluster, "certificate-authority")
        self._unpack(self._user, "client-certificate")
        self._unpack(self._user, "client-key")
        settings = Configuration()
        await self.load_and_set(settings)
        return _access(settings, self._name, self._lifetime_s)

    async def load_from_exec_plugin(self) -> bool:
        user: Any = self._user
        status = await _run_plugin(user["exec"], Path(user.path).parent)
        if token := status.get("token"):
            self.token = f"Bearer {token}"
        elif status.get("clientCertificateData") and status.get("clientKeyData"):
            self.cert_file = self._keep("plugin-certificate", status["clientCertificateData"].encode())
            self.key_file = self._keep("plugin-key", status["clientKeyData"].encode())
        else:
            raise InputError("the exec plugin gave neither a token nor a certificate", _CHECK)
        self._lifetime_s = float("inf")
        if expiry := status.get("expirationTimestamp"):
            self._lifetime_s = (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds()
        return True

    @property
    def _place(self) -> str:
        return f"context {self._name}"

    def _unpack(self, section: Any, key: str) -> None:
        if section and (data := section.value.pop(f"{key}-data", None)):
            try:
                section.value[key] = self._keep(key, base64.b64decode(data))
            except ValueError as error:
                raise InputError("not base64", _CHECK, obj=self._place, field=f"{key}-data") from error

    def _keep(self, name: str, content: bytes) -> str:
        (path := self._scratch / name).write_bytes(content)
        return str(path)


def _choose_context(files: KubeConfigMerger, wanted: str | None) -> str:
    configs = files.config_files.values()
    names = sorted({entry["name"] for config in configs for entry in config.get("contexts") or ()})
    # For kubectl the first file that names one wins; for the merger, the last.
    name = wanted or next(filter(None, (config.get("current-context") for config in configs)), None)
    if not names:
        raise InputError("no context is defined", "Add one, as `az aks get-credentials` does")
    if name not in names:
        problem = f"there is no context {name!r}" if name else "no current-context is set"
        raise InputError(problem, f"Choose one of {', '.join(names)}")
    return str(name)


async def _end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    await process.communicate()


async def _run_plugin(section: Any, folder: Path) -> dict[str, Any]:
    plugin = ExecProvider(section)
    command, *arguments = map(str, plugin.args)
    if os.sep in command:
        command = str(folder / command)
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": False}}
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            command,
            *arguments,
            env=plugin.env | {"KUBERNETES_EXEC_INFO": json.dumps(info)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # So that what it starts, such as `az`, can be ended with it.
        )
    )
    try:
        # Cancelled in mid-start, asyncio would end the plugin alone, and wait for the rest.
        process = await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            await _end(await starting)
        raise
    except OSError as error:
        hint = " ".join((section.safe_get("installHint") or "Install it, and put it on PATH").split())
        raise InputError(
            f"cannot run the exec plugin {command}: {error.strerror}", hint.rstrip(".")
        ) from error
    remedy = f"Run `kubectl version` with this kubeconfig, and log in if {command} asks"
    try:
        async with asyncio.timeout(PLUGIN_TIMEOUT_S):
            output, complaint = await process.communicate()
    except BaseException as error:
        await _end(process)
        if isinstance(error, TimeoutError):
            raise InputError(f"the exec plugin gave no answer in {PLUGIN_TIMEOUT_S:g} s", remedy) from error
        raise
    if process.returncode:
        words = " ".join(complaint.decode(errors="replace").split())[-400:].rstrip(".")
        raise InputError(f"the exec plugin ended with status {process.returncode}: {words}", remedy)
    try:
        return dict(json.loads(output)["status"])
    except (ValueError, *_MALFORMED) as error:
        raise InputError("the exec plugin printed no ExecCredential", remedy) from error


def _access(settings: Any, context: str, lifetime_s: float | None = None) -> Access:
    def read(path: str | None) -> bytes:
        return Path(path).read_bytes() if path else b""

    return Access(
        context=context,
        server=settings.host,
        authorization=settings.api_key.get("BearerToken", "").strip(),
        tls=Tls(
            authority=read(settings.ssl_ca_cert),
            certificate=read(settings.cert_file),
            key=read(settings.key_file),
            verify=settings.verify_ssl,
        ),
        server_name=settings.tls_server_name,
        proxy=settings.proxy,
        lifetime_s=lifetime_s,
    )


def _words(error: Exception) -> str:
    # The merger names a section by its whole content, secrets included.
    text = str(error).removeprefix("Invalid kube-config file. ")
    return text.partition("/{")[0].rstrip(".")
