"""Finds the credentials as kubectl would, and keeps them fresh."""

import asyncio
import logging
import os
from pathlib import Path

from tonnage.kube.client.access import Access
from tonnage.model.errors import InputError

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_S = 60.0  # The kubelet replaces a token file at least two minutes before the token ends.
_RETRY_S = 10.0


class Credentials:
    def __init__(self, paths: str | None, access: Access) -> None:
        self._paths = paths
        self._lock = asyncio.Lock()
        self._quiet_until = 0.0
        self.ssl = access.tls.context()
        self._adopt(access)

    @classmethod
    async def load(cls, kubeconfig: str | None, context: str | None) -> "Credentials":
        paths = _locate(kubeconfig, context)
        access = await _read(paths, context)
        try:
            return cls(paths, access)
        except InputError as error:
            raise error.within(file=paths or str(SERVICE_ACCOUNT)) from error

    async def fresh(self, refused: Access | None = None) -> Access:
        """Returns current credentials. Calls that were `refused` with one token share one reload."""
        if refused is None and (_now() < self._due or self._lock.locked()):
            return self.access
        async with self._lock:
            if _now() >= self._due or (refused is self.access and _now() >= self._quiet_until):
                before = self.access
                await self._reload()
                if refused and (self.access.authorization, self.access.tls) == (
                    before.authorization,
                    before.tls,
                ):
                    self._quiet_until = _now() + 1.0  # Or each refused call would run the plugin again.
        return self.access

    async def _reload(self) -> None:
        try:
            # Context and server stay: `kubectl config use-context` must not move us to another cluster.
            access = await _read(self._paths, self.access.context)
            if access.server != self.access.server:
                raise InputError(f"the server is now {access.server}", "Restart to follow it")
            if access.tls != self.access.tls:
                self.ssl = access.tls.context()
        except InputError as error:
            log.warning("Cannot renew the Kubernetes credentials, so the old ones stay in use: %s", error)
            self._due = _now() + _RETRY_S
        else:
            self._adopt(access)

    def _adopt(self, access: Access) -> None:
        self.access, self._due = access, _now() + _renew_after_s(access)


def _renew_after_s(access: Access) -> float:
    if access.lifetime_s is None:
        return REREAD_S
    return max(access.lifetime_s - REREAD_S, access.lifetime_s / 2, 1.0)


def _now() -> float:
    return asyncio.get_running_loop().time()


def _locate(kubeconfig: str | None, context: str | None) -> str | None:
    """Returns the kubeconfig files to merge, or None for the pod's service account."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    if not paths and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    paths = paths or "~/.kube/config"
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        remedy = "Give a kubeconfig with --kubeconfig or KUBECONFIG; `az aks get-credentials` writes one"
        raise InputError("no such file", remedy, file=paths)
    return paths


async def _read(paths: str | None, context: str | None) -> Access:
    from tonnage.kube.client import login

    if paths is None:
        return login.from_pod(SERVICE_ACCOUNT)
    return await login.from_kubeconfig(paths, context)
