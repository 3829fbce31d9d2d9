"""Fixtures for tests against a real Kubernetes control plane."""

import asyncio
import inspect
import time

import pytest

from tonnage.sandbox.binaries import HELM, ensure
from tonnage.sandbox.control_plane import ControlPlane
from tonnage.sandbox.processes import SandboxError

PATIENCE_SECONDS = 120


@pytest.fixture(scope="session")
def binaries(pytestconfig):
    """Fails rather than skips, or a green run could mean that none of these tests ran."""
    if pytestconfig.getoption("quick"):  # Collection cannot see a fixture that is asked for midway.
        pytest.skip("needs a control plane")
    try:
        return ensure()
    except SandboxError as error:
        pytest.fail(str(error), pytrace=False)


@pytest.fixture(scope="session")
def helm_program():
    return ensure(bundle=HELM)["helm"]


@pytest.fixture(scope="module")
def control_plane(binaries, tmp_path_factory):
    """With the controller manager and kube-scheduler, and no nodes."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), binaries=binaries) as running:
        yield running


def wait_until(condition, what, seconds=PATIENCE_SECONDS):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


async def eventually(condition, what, seconds=PATIENCE_SECONDS):
    """The same on an event loop, where `condition` may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.1)
