"""Runs the command in this process, as a shell would."""

import json
from typing import NamedTuple

import pytest

from tonnage.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def run(capsys, *args):
    with pytest.raises(SystemExit) as stopped:
        main([str(arg) for arg in args])
    return Run(stopped.value.code or 0, *capsys.readouterr())
