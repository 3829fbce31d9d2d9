"""Fails a test in which a simulation's checkers found a violation, unless the test expects it.

It watches `Simulation` itself, so it covers every harness, `simulate()` and commands run in this process.
"""

import re

import pytest

from tonnage.sim.simulation import Simulation

_LEDGER = pytest.StashKey["Ledger"]()


class Ledger:
    def __init__(self):
        self.referees, self.expected, self.allows_others = [], [], False

    def expect(self, pattern):
        self.expected.append(re.compile(pattern))

    def violations(self):
        for referee in self.referees:
            referee.finish(0, settled=False)  # Some rules are judged only once their instant is over.
        return [each for referee in self.referees for each in referee.violations]

    def complaints(self):
        found = self.violations()
        for pattern in self.expected:
            if not any(map(pattern.search, found)):
                yield f"expected a violation that matches {pattern.pattern!r}, and there was none"
        for each in () if self.allows_others else found:
            if not any(pattern.search(each) for pattern in self.expected):
                yield f"violation at {each}"


@pytest.fixture
def expect_violation(request):
    """Call it with a regular expression. Some violation must match, and those that do are allowed."""
    return request.node.stash[_LEDGER].expect


@pytest.fixture
def any_violations(request):
    """For a test that plants a bug which may break any rule, and that asserts for itself what was found."""
    request.node.stash[_LEDGER].allows_others = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around the set-up too, as a fixture may run a simulation."""
    ledger = item.stash[_LEDGER] = Ledger()
    make = Simulation.__init__

    def make_and_note(simulation, *args, **kwargs):
        make(simulation, *args, **kwargs)
        ledger.referees.append(simulation.referee)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulation, "__init__", make_and_note)
        try:
            return (yield)
        finally:
            del item.stash[_LEDGER]  # Items last for the whole run.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    ledger = item.stash[_LEDGER]
    try:
        result = yield
    except Exception as failure:
        for each in ledger.violations():  # One of them may be the cause.
            failure.add_note(f"violation at {each}")
        raise
    if complaints := list(ledger.complaints()):
        pytest.fail("\n".join(complaints), pytrace=False)
    return result
