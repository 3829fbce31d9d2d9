"""The sandbox's folder, which may also hold files of the user's."""

import fcntl
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tonnage.model.errors import InputError

_OURS = "tonnage-sandbox"
_STAMP = "# Written by `tonnage sandbox`, which removes it when it stops.\n"


class Folder:
    """The sandbox's files: `kubeconfig`, and all else under `tonnage-sandbox/`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.work, self.kubeconfig = self.path / _OURS, self.path / "kubeconfig"
        self.azure_settings = self.work / "azure.env"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self._refuse_strangers()
                self.work.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((self.work / "lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._refusal("another sandbox is running here", "Stop it") from None
            except OSError as error:
                raise self._refusal(f"cannot be used: {error.strerror}", "Fix that") from None
            self._withdraw()  # These two are left by a sandbox that was killed.
            for state in self.work.glob("state-*"):
                shutil.rmtree(state, ignore_errors=True)
            yield

    @contextmanager
    def published(self, kubeconfig: Path) -> Iterator[None]:
        draft = kubeconfig.with_name("published")
        draft.touch(mode=0o600)
        draft.write_text(_STAMP + kubeconfig.read_text(encoding="utf-8"), encoding="utf-8")
        try:
            self._refuse_strangers()
            draft.replace(self.kubeconfig)
            yield
        finally:
            self._withdraw()

    def write_settings(self, variables: Mapping[str, str]) -> None:
        """Writes settings that outlast the sandbox, or a shell might go on with real ones."""
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        self.azure_settings.write_text("".join(lines), encoding="utf-8")

    def _refuse_strangers(self) -> None:
        if (self.kubeconfig.exists() or self.kubeconfig.is_symlink()) and not self._kubeconfig_is_ours():
            raise self._refusal("it holds a kubeconfig that no sandbox wrote", "Move that file")
        if self.work.is_dir() and any(self.work.iterdir()) and not (self.work / "lock").exists():
            raise self._refusal(f"it holds a folder {_OURS} that no sandbox made", "Move that folder")

    def _kubeconfig_is_ours(self) -> bool:
        """Whether the kubeconfig names our cluster. A comment would not survive kubectl's edits."""
        return self.kubeconfig.is_file() and f"name: {_OURS}\n".encode() in self.kubeconfig.read_bytes()

    def _withdraw(self) -> None:
        if self._kubeconfig_is_ours():
            self.kubeconfig.unlink()

    def _refusal(self, problem: str, remedy: str) -> InputError:
        return InputError(problem, f"{remedy}, or give another --dir", file=str(self.path))
