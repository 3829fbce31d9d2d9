import sys

import pytest

from tonnage.sandbox.binaries import Bundle, ensure
from tonnage.sandbox.processes import SandboxError

BUNDLE = Bundle("A program", "program-1", ("some-program",), ())


@pytest.fixture(autouse=True)
def without_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))


def test_a_download_says_how_to_get_the_extra():
    with pytest.raises(SandboxError, match=r"cannot find some-program.*pip install '\.\[sandbox\]'"):
        ensure(pytest.fail, BUNDLE)


def test_programs_that_are_here_need_no_extra(tmp_path):
    (tmp_path / "some-program").touch(mode=0o755)
    assert ensure(pytest.fail, BUNDLE) == {"some-program": tmp_path / "some-program"}
