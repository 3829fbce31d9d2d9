import base64
import gzip

import pytest

from tests.kube.yunikorn.writing import rules, text
from tonnage.kube.yunikorn.maps import ConfigData, read_maps
from tonnage.model.errors import InputError
from tonnage.model.queues import DEFAULT_QUEUES

A, B = text("name: a"), text("name: b")


def packed(written):
    return base64.b64encode(gzip.compress(written.encode())).decode()


SOURCES = {
    "defaults alone": (ConfigData({"queues.yaml": A}), None, "root.a"),
    "configs over defaults": (ConfigData({"queues.yaml": "["}), ConfigData({"queues.yaml": B}), "root.b"),
    "packed over plain": (None, ConfigData({"queues.yaml": A}, {"queues.yaml.gz": packed(B)}), "root.b"),
    "plain configs over packed defaults": (
        ConfigData({}, {"queues.yaml.gz": "?"}),
        ConfigData({"queues.yaml": A}),
        "root.a",
    ),
    "a policy group": (
        ConfigData({"service.policyGroup": "x"}),
        ConfigData({"queues.yaml": A, "x.yaml": B}),
        "root.b",
    ),
}


@pytest.mark.parametrize(("defaults", "configs", "leaf"), SOURCES.values(), ids=list(SOURCES))
def test_which_text_counts(defaults, configs, leaf):
    config, warnings = read_maps(defaults, configs)
    assert (list(config.queues), warnings) == (["root", leaf], [])


def test_without_the_key_the_default_holds():
    assert read_maps(None, None) == (None, [])
    assert read_maps(ConfigData({"queues.yaml": A}), ConfigData({"queues.yaml": ""})) == (None, [])
    config, (warning,) = read_maps(None, ConfigData({"queue.yaml": A}))
    assert config is None
    assert "queue.yaml: is not read. Rename it to queues.yaml" in warning


def test_settings_apply_to_the_default_queues_too():
    settings = {
        "service.disableGangScheduling": "true",
        "admissionController.filtering.generateUniqueAppId": "True",
    }
    config, _ = read_maps(None, ConfigData(settings))
    assert (config.gangs, config.unique_app_ids, config.rules) == (False, True, DEFAULT_QUEUES.rules)


REFUSED = {
    "invalid": (
        ConfigData({"queues.yaml": text("name: a, submitacl: a b c")}),
        "queues.yaml: queue root.a: submitacl",
    ),
    "not loadable": (
        ConfigData({"queues.yaml": rules("name: bogus")}),
        "queues.yaml: placementrules[0].name",
    ),
    "a bad switch": (
        ConfigData({"service.disableGangScheduling": "yes"}),
        'service.disableGangScheduling: "yes"',
    ),
    "cut short": (ConfigData({}, {"queues.yaml.gz": packed(A)[:24]}), "queues.yaml.gz: is not gzip"),
    "a gzip bomb": (ConfigData({}, {"queues.yaml.gz": packed(" " * 9_000_000)}), "queues.yaml.gz: is larger"),
    "half a character": (
        ConfigData({"queues.yaml": "\ud800"}),
        "queues.yaml: line 1: holds a control character",
    ),
}


@pytest.mark.parametrize(("configs", "words"), REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_names_the_map_and_the_cause(configs, words):
    with pytest.raises(InputError) as caught:
        read_maps(None, configs)
    assert str(caught.value).startswith(f"ConfigMap/yunikorn-configs: {words}")
