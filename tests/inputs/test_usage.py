import json

import pytest

from tonnage.inputs.usage import read_usage
from tonnage.model.errors import InputError
from tonnage.model.market import Quota


def entry(used="8", limit="72", name="lowPriorityCores"):
    return {"name": {"value": name, "localizedValue": "Spot"}, "currentValue": used, "limit": limit}


def read(tmp_path, document):
    (path := tmp_path / "usage.json").write_text(
        document if isinstance(document, str) else json.dumps(document)
    )
    return read_usage(str(path))


SPOT = {"lowprioritycores": Quota("lowPriorityCores", 8, 72)}
GOOD = {
    "numbers as strings": ([entry()], SPOT),
    "numbers as numbers": ([entry(8, 72.0)], SPOT),
    "the REST reply": ({"value": [entry()]}, SPOT),
    "the same entry twice": ([entry(), entry()], SPOT),
    "a limit of 0 is a limit": ([entry(0, 0, "cores")], {"cores": Quota("cores", 0, 0)}),
    "a missing number fails open": ([entry(limit=None), entry(used=""), {"name": {"value": "cores"}}], {}),
}


@pytest.mark.parametrize(("document", "want"), GOOD.values(), ids=list(GOOD))
def test_quotas_are_kept_by_lower_case_name(tmp_path, document, want):
    assert read(tmp_path, document) == want


BAD = {
    "the table output": ("Name  CurrentValue  Limit", "line 1: this is not JSON"),
    "endless nesting": ("[" * 200_000, "the JSON is nested too deeply"),
    "not a list": ({"kind": "Pod"}, "this is not a list"),
    "another command's list": ([{"name": "aks-pool-vmss"}], "entry 1: name.value"),
    "a word": ([entry(limit="lots")], "lowPriorityCores: limit"),
    "negative": ([entry(used=-1)], "lowPriorityCores: currentValue"),
    "NaN": ([entry(limit=float("nan"))], "lowPriorityCores: limit"),
    "true": ([entry(limit=True)], "lowPriorityCores: limit"),
    "absurd": ([entry(limit=10**30)], "lowPriorityCores: limit"),
    "two regions": ([entry(), entry(limit=10)], "lowPriorityCores: name.value: the quota is listed twice"),
}


@pytest.mark.parametrize(("document", "message"), BAD.values(), ids=list(BAD))
def test_anything_else_is_refused(tmp_path, document, message):
    with pytest.raises(InputError, match=f"usage.json: {message}"):
        read(tmp_path, document)
