import functools

import pytest
import yaml

from tests.cli.running import run


@pytest.fixture
def tonnage(capsys):
    return functools.partial(run, capsys)


@pytest.fixture
def write(tmp_path):
    """Writes text, or objects as a YAML stream, and returns the path."""

    def write(*contents, name="input.yaml"):
        path = tmp_path / name
        path.write_text(contents[0] if isinstance(contents[0], str) else yaml.safe_dump_all(contents))
        return path

    return write
