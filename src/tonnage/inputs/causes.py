"""Finds the true cause of an error whose symptom would mislead."""

import re

from tonnage.model.errors import InputError

_HELM = ("this is an unrendered Helm template", "Render it first: helm template CHART | tonnage plan -f -")
_SIGNS = {
    rb"\{\{[^\n{}]{0,200}(\.Values|\.Release|\.Chart|include|toYaml)\b|^ *\{\{": _HELM,
    rb"^```": ("holds a Markdown code fence", "Remove the lines that begin with ```"),
    rb"^ *(//|/\*)": ("holds a comment that neither JSON nor YAML allows", "Remove it"),
    rb"^[ -]*(\w+:)?\xc2\xa0": (
        "holds a no-break space, as text copied from a web page may",
        "Replace each with a plain space",
    ),
}


def true_cause(symptom: InputError, data: bytes) -> InputError:
    if "{{" in symptom.problem:
        return InputError(*_HELM, obj=symptom.obj, field=symptom.field)
    # A sign counts only near where reading failed: a sound file may carry any text in a ConfigMap.
    if not (place := re.match(r"line ([0-9]+)", symptom.obj)):
        return symptom
    first = max(1, int(place[1]) - 1)
    start = 0
    for _ in range(first - 1):
        start = data.find(b"\n", start) + 1
    for number, line in enumerate(data[start : start + 4096].splitlines()[:3], first):
        for sign, (problem, remedy) in _SIGNS.items():
            if re.search(sign, line):
                return InputError(problem, remedy, obj=f"line {number}")
    return symptom
