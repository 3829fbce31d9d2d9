"""Runs one deliberately leaky suite in a subprocess, then looks at the verdict on each of its tests."""

import re
import sys
from xml.etree import ElementTree

import pytest

SUITE = """
import asyncio, ctypes, gc, socket, subprocess, sys, threading, time
import pytest

SLEEP = [sys.executable, "-c", "import time; time.sleep(60)"]
kept = []

class CustomLoop(asyncio.SelectorEventLoop):
    def time(self):
        return 0.0

async def forever():
    await asyncio.Event().wait()

async def start_and_forget():
    kept.append(asyncio.create_task(forever(), name="stray"))
    await asyncio.sleep(0)

def start_thread(stop):
    thread = threading.Thread(target=stop.wait, name="stray", daemon=True)
    thread.start()
    return thread

def listen():
    return socket.create_server(("127.0.0.1", 0))

def test_task_under_run():
    asyncio.run(start_and_forget())

def test_task_on_a_custom_loop():
    with asyncio.Runner(loop_factory=CustomLoop) as runner:
        runner.run(start_and_forget())

def test_task_on_a_loop_closed_by_hand():
    loop = CustomLoop()
    loop.run_until_complete(start_and_forget())
    loop.close()

def test_task_that_was_garbage_collected():
    async def main():
        await start_and_forget()
        kept.pop()
        gc.collect()
    asyncio.run(main())

def test_thread():
    start_thread(threading.Event())

def test_native_thread():
    libc = ctypes.CDLL(None)
    assert libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None) == 0

def test_child():
    kept.append(subprocess.Popen(SLEEP))

def test_orphaned_grandchild():
    subprocess.run([sys.executable, "-c", f"import subprocess; subprocess.Popen({SLEEP})"], check=True)

def test_socket():
    kept.append(listen())

def test_bare_socket_descriptor():
    listen().detach()

@pytest.fixture
def leaky_fixture():
    kept.append(listen())

def test_function_fixture(leaky_fixture):
    pass

@pytest.fixture(scope="class")
def leaky_server():
    kept.append(listen())

class TestLeakyFixture:
    def test_clean_while_the_leaky_fixture_lasts(self, leaky_server):
        pass

    def test_wide_fixture(self, leaky_server):
        pass

@pytest.fixture(scope="class")
def leaky_teardown():
    yield
    start_thread(threading.Event())

class TestLeakyTeardown:
    def test_wide_teardown(self, leaky_teardown):
        pass

@pytest.fixture(scope="class")
def tidies_up_after_others():
    sockets = []
    yield sockets
    sockets.pop().close()

class TestLeakHiddenByAFixture:
    def test_socket_that_a_wide_fixture_closes_later(self, tidies_up_after_others):
        tidies_up_after_others.append(listen())

# These only raise the audit event: nothing is sent or resolved.
def refused(event, *args):
    with pytest.raises(RuntimeError, match="only loopback"):
        sys.audit(event, *args)

def test_connect():
    refused("socket.connect", None, ("192.0.2.1", 443))

def test_datagram():
    refused("socket.sendto", None, ("2001:db8::1", 53, 0, 0))

def test_resolve():
    refused("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)

def test_clean_loopback_and_unix_addresses():
    for host in ("127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1", "localhost", b"localhost"):
        sys.audit("socket.connect", None, (host, 443))
        sys.audit("socket.getaddrinfo", host, 443, 0, 0, 0)
    sys.audit("socket.connect", None, "server.sock")
    sys.audit("socket.sendmsg", None, None)

def test_clean_use_of_every_kind():
    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.to_thread(time.sleep, 0))
    asyncio.run(main())
    subprocess.run([sys.executable, "-c", ""], check=True)
    with listen() as server, socket.create_connection(server.getsockname()):
        pass

@pytest.fixture(scope="module")
def servers():
    stop = threading.Event()
    with listen(), subprocess.Popen(SLEEP) as child, asyncio.Runner() as runner:
        thread = start_thread(stop)
        runner.run(start_and_forget())
        task = kept.pop()
        yield
        task.cancel()
        runner.run(asyncio.wait([task]))
        child.kill()
        stop.set()
        thread.join()

def test_clean_fixture_asked_for_midway(request):
    request.getfixturevalue("servers")

def test_clean_end_of_a_module_fixture(servers):
    pass
"""

STRAY_TASK = "task 'stray' running forever"
LISTENER = r"socket AF_INET at \('127.0.0.1', \d+\)"
SLEEPER = r"child process \d+: .*time.sleep\(60\)"
LEAKS = {
    "task_under_run": ("the test", f"{STRAY_TASK}, pending when its runner closed"),
    "task_on_a_custom_loop": ("the test", f"{STRAY_TASK}, pending when its runner closed"),
    "task_on_a_loop_closed_by_hand": ("the test", STRAY_TASK),
    "task_that_was_garbage_collected": ("the test", f"{STRAY_TASK}, dropped while pending"),
    "thread": ("the test", "thread 'stray'"),
    "native_thread": ("the test", r"native thread \d+"),
    "child": ("the test", SLEEPER),
    "orphaned_grandchild": ("the test", SLEEPER),
    "socket": ("the test", LISTENER),
    "bare_socket_descriptor": ("the test", LISTENER),
    "function_fixture": ("the test", LISTENER),
    "wide_fixture": ("the class-scoped fixture 'leaky_server'", LISTENER),
    "wide_teardown": ("the class-scoped fixture 'leaky_teardown'", "thread 'stray'"),
    "socket_that_a_wide_fixture_closes_later": ("the test", LISTENER),
    "connect": ("the test", "socket.connect for '192.0.2.1', which is not loopback"),
    "datagram": ("the test", "socket.sendto for '2001:db8::1', which is not loopback"),
    "resolve": ("the test", "socket.getaddrinfo for 'example.invalid', which is not loopback"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names native threads and hands over orphans")
def test_the_gate_blames_each_leak_on_its_owner_and_passes_clean_tests(pytester, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(test_suite=SUITE)

    result = pytester.runpytest_subprocess("-p", "tests.leak_gate", "--junitxml=report.xml")

    result.assert_outcomes(passed=SUITE.count("def test_"), errors=len(LEAKS))
    errors = {
        case.get("name").removeprefix("test_"): error.text
        for case in ElementTree.parse(pytester.path / "report.xml").iter("testcase")
        for error in case.iter("error")
    }
    assert errors.keys() == LEAKS.keys()
    for name, (owner, leak) in LEAKS.items():
        assert re.fullmatch(f"The leak gate failed {owner}:\n  {leak}", errors[name]), name


def test_the_gate_is_on_in_this_suite(request):
    assert "_leak_gate" in request.fixturenames
