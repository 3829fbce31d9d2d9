"""Writes manifests to a folder and reads them back."""

import pytest
import yaml

from tests.kube.wire import manifest
from tonnage.inputs.manifests import read_manifests
from tonnage.model.errors import InputError
from tonnage.model.pods import Pod


def workload(kind, spec="{}", name="web", pod_spec="{}", **fields):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "app"}], **yaml.safe_load(pod_spec)},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template, **yaml.safe_load(spec)}
    return manifest(kind, {"spec": spec, **fields}, name)


def read(folder, *parts):
    """Takes objects, or one file's text or bytes."""
    content = parts[0] if isinstance(parts[0], str | bytes) else yaml.safe_dump_all(parts)
    path = folder / "in.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifests([str(path)])


def refused(folder, *parts):
    with pytest.raises(InputError) as caught:
        read(folder, *parts)
    assert caught.value.file == str(folder / "in.yaml")
    return caught.value


def by_name(manifests, model=Pod):
    return {obj.name: obj for obj in manifests.objects if isinstance(obj, model)}
