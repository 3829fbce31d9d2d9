"""Small manifests, as parsed YAML."""

import json

import pytest
import yaml

from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import CONFIG_MAP, KINDS, find_kind
from tonnage.model.errors import InputError

NODE_CLASS_REF = {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"}


def manifest(kind, fields="{}", name="x"):
    body = yaml.safe_load(fields) if isinstance(fields, str) else fields
    metadata = {"name": name, **body.get("metadata", {})}
    return {"apiVersion": KINDS[kind].api_version, "kind": KINDS[kind].name, **body, "metadata": metadata}


def pod(spec="{}", name="x", **fields):
    spec = {"containers": [{"name": "app"}], **yaml.safe_load(spec)}
    return manifest("Pod", {"spec": spec, **fields}, name)


def pool(spec="{}", template="{}", **metadata):
    inner = {"nodeClassRef": NODE_CLASS_REF, "requirements": [], **yaml.safe_load(template)}
    return manifest(
        "NodePool", {"spec": {"template": {"metadata": metadata, "spec": inner}, **yaml.safe_load(spec)}}
    )


def kind_of(obj):
    return CONFIG_MAP if obj["kind"] == "ConfigMap" else find_kind(obj["apiVersion"], obj["kind"])


def decode(obj):
    """Decodes the parsed form and its JSON, which must agree."""
    kind = kind_of(obj)
    decoded = Decoder().decode(kind, obj)
    assert Decoder().decode(kind, json.dumps(obj).encode()) == decoded
    return decoded


def refusal(obj):
    with pytest.raises(InputError) as caught:
        decode(obj)
    return caught.value


def table(names, cases):
    return pytest.mark.parametrize(names, cases.values(), ids=list(cases))
