"""Finds the Kubernetes programs, and fetches those that are missing. As a script, prints where they are."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from tonnage.sim.sandbox.errors import SandboxError
from tonnage.sim.sandbox.processes import tied_to_this_process

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
KUBERNETES_VERSION = "1.34.3"
_ETCD_VERSION = "3.4.16"
_PACKAGES = (
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    f"etcd =={_ETCD_VERSION}",
)
_FETCH_SECONDS = 1800

Binaries = Mapping[str, Path]


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "tonnage" / f"kubernetes-{KUBERNETES_VERSION}-etcd-{_ETCD_VERSION}"


def find() -> Binaries:
    """The programs that are here already: in KUBEBUILDER_ASSETS, else on PATH, else in the cache."""
    folders = [os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH"), str(cache_folder())]
    search = os.pathsep.join(filter(None, folders))
    return {name: Path(found).absolute() for name in PROGRAMS if (found := shutil.which(name, path=search))}


def ensure(say: Callable[[str], None] = lambda message: None) -> Binaries:
    """All the programs. `say` is told before a download begins."""
    if len(found := find()) == len(PROGRAMS):
        return found
    cache = cache_folder()
    say(f"Fetching Kubernetes {KUBERNETES_VERSION} and etcd from conda-forge into {cache} (only once)")
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        with (cache.parent / "fetch.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if len(find()) < len(PROGRAMS):  # Or another process fetched them while we waited.
                _fetch(cache)
    except (OSError, SandboxError, subprocess.TimeoutExpired) as error:
        missing = ", ".join(name for name in PROGRAMS if name not in found)
        raise SandboxError(
            f"could not fetch {missing} from conda-forge: {error}. "
            "Check the network, or put these programs on PATH or in the folder KUBEBUILDER_ASSETS names."
        ) from error
    return find()


def _fetch(cache: Path) -> None:
    """The cache appears by one rename, so an interrupted fetch leaves nothing that looks complete."""
    scratch = cache.with_name("fetching")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        _download(scratch)
        (scratch / "kept").mkdir()
        for name in PROGRAMS:  # Go programs, which need nothing else from their packages.
            (scratch / "prefix" / "bin" / name).rename(scratch / "kept" / name)
        shutil.rmtree(cache, ignore_errors=True)
        (scratch / "kept").rename(cache)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _download(scratch: Path) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "tonnage.sim.sandbox.download", scratch, *_PACKAGES],
        capture_output=True,
        text=True,
        timeout=_FETCH_SECONDS,
        preexec_fn=tied_to_this_process(),
    )
    if done.returncode:
        raise SandboxError(done.stderr.strip().rstrip(".") or f"exit status {done.returncode}")


if __name__ == "__main__":
    try:
        print(*ensure(lambda message: print(message, file=sys.stderr)).values(), sep="\n")
    except SandboxError as error:
        sys.exit(f"error: {error}")
