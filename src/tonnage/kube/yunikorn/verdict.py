"""Reads one queues.yaml. As in YuniKorn, a file can be valid and yet be refused when it is loaded."""

from msgspec import Struct
from msgspec.structs import replace

from tonnage.kube.yunikorn.load import load
from tonnage.kube.yunikorn.spec import inside, read_spec
from tonnage.kube.yunikorn.syntax import read_tree
from tonnage.kube.yunikorn.validation import validate
from tonnage.model.errors import InputError
from tonnage.model.queues import QueueConfig


class Verdict(Struct, frozen=True):
    config: QueueConfig | None = None  # None: the built-in default, or a refusal.
    warnings: tuple[InputError, ...] = ()
    refusal: InputError | None = None

    def inside(self, obj: str = "", *, file: str = "") -> "Verdict":
        return replace(
            self,
            warnings=tuple(inside(warning, obj, file=file) for warning in self.warnings),
            refusal=self.refusal and inside(self.refusal, obj, file=file),
        )


def judge_queues(data: bytes) -> Verdict:
    """Validates and loads a queues.yaml. Raises InputError if it is not valid."""
    warnings: list[InputError] = []
    tree, has_more = read_tree(data)
    if has_more:
        warnings.append(InputError("only the first YAML document is read", "Remove the others"))
    if tree is None or tree.value == {}:
        return Verdict(None, tuple(warnings))
    spec = read_spec(tree)
    validate(spec, warnings.append)
    try:
        config = load(spec, warnings.append)
    except InputError as refusal:
        return Verdict(None, tuple(warnings), refusal)
    return Verdict(config, tuple(warnings))
