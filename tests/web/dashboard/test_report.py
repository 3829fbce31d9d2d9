"""`--report`: what it writes, and when it refuses."""

import functools
import json
import os
import subprocess
import sys

import pytest

from tests.cli.commands.test_simulate import QUEUED, QUEUES
from tests.cli.manifests import CATALOG
from tests.cli.running import run
from tonnage.sim import simulation


@pytest.fixture
def tonnage(capsys, tmp_path, monkeypatch):
    for name, text in {"sizes.csv": CATALOG, "trace.csv": QUEUED, "queues.yaml": QUEUES}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return functools.partial(run, capsys)


QUEUED_RUN = ["simulate", "-f", "queues.yaml", "--trace", "trace.csv", "--catalog", "sizes.csv"]


def figures_in(path):
    return json.loads(path.read_text().split('type="application/json">')[1].split("</script>")[0])


def test_it_changes_nothing_in_the_run_and_its_curves_add_up_to_the_totals(tonnage, tmp_path):
    printed = tonnage(*QUEUED_RUN, "--report", "r.html", "-o", "json")
    assert printed.out == tonnage(*QUEUED_RUN, "--compare", "-o", "json").out
    runs = figures_in(tmp_path / "r.html")["runs"]
    for shown, totals in zip(runs, (printed.json, printed.json["baseline"]), strict=True):
        step, end, points = (shown["series"][key] for key in ("step", "end", "points"))
        spans = [(min(step, end - index * step), point) for index, point in enumerate(points)]
        assert sum(seconds * usd for seconds, (usd, _, _) in spans) / 3600 == pytest.approx(
            totals["usd"], abs=1e-3
        )
        waited = sum(seconds * waiting for seconds, (_, _, waiting) in spans)
        assert waited == pytest.approx(91 + 3691 + 7291, rel=0.01)


@pytest.mark.long
def test_the_same_input_and_seed_give_the_same_bytes_in_any_process(tonnage, tmp_path):
    for name, hash_seed, zone in (("a.html", "1", "UTC"), ("b.html", "2", "Asia/Tokyo")):
        command = [sys.executable, "-m", "tonnage", *QUEUED_RUN, "--seed", "7", "--report", name]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": hash_seed, "TZ": zone}, check=True)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("absent/r.html", "cannot be written"),
        (".", "cannot be written"),
        ("trace.csv/r.html", "cannot be written"),
        ("", "needs the name of a file"),
        ("./trace.csv", "is one of the inputs"),
    ],
)
def test_a_bad_path_is_refused_before_the_run(tonnage, tmp_path, monkeypatch, path, problem):
    monkeypatch.delattr(simulation, "simulate")
    result = tonnage(*QUEUED_RUN, "--report", path)
    assert (result.status, "--report" in result.err, problem in result.err) == (2, True, True)
    assert (tmp_path / "trace.csv").read_text() == QUEUED


def test_bad_input_leaves_no_new_file_and_an_old_report_as_it_was(tonnage, tmp_path):
    (tmp_path / "old.html").write_text("old")
    for name in ("old.html", "new.html"):
        assert tonnage("simulate", "-f", "absent.yaml", "--report", name).status == 2
    assert {path.name: path.read_text() for path in tmp_path.glob("*.html")} == {"old.html": "old"}
