"""The heading of a snapshot. Its objects are read like any others."""

from tonnage.kube.wire import schema
from tonnage.kube.wire.snapshot import API_VERSION, FORMAT_VERSION, KIND, Heading, Versioned
from tonnage.model.errors import InputError


def is_snapshot(api_version: object, kind: object) -> bool:
    return kind == KIND and str(api_version).partition("/")[0] == API_VERSION.partition("/")[0]


def read_heading(body: object) -> Heading:
    if (version := schema.parse(Versioned, body).format_version) > FORMAT_VERSION:
        problem = f"the snapshot has format {version}, and this Tonnage reads up to {FORMAT_VERSION}"
        raise InputError(problem, "Upgrade Tonnage, or take the snapshot again with this one")
    heading = schema.parse(Heading, body)
    if heading.taken_at.tzinfo is None or not 1971 <= heading.taken_at.year <= 9000:
        raise InputError(
            "needs a zone and a likely year", "Write it like 2026-01-31T12:00:00Z", field="takenAt"
        )
    return heading


def gap_note(heading: Heading) -> InputError:
    problem = f"listing {', '.join(heading.gaps)} was not allowed, so results take no account of them"
    return InputError(problem, "Read the cluster again with credentials that may list them")
