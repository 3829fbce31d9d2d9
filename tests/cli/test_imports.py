import subprocess
import sys

import pytest

PROGRAM = """
import sys
from tonnage.cli.main import app
app(["--help"], standalone_mode=False)
app(["demo"], standalone_mode=False)
heavy = {"aiohttp", "azure", "cryptography", "kubernetes_asyncio", "rattler"}
print("loaded:", sorted(heavy & sys.modules.keys()))
"""


@pytest.mark.long
def test_the_offline_commands_load_no_http_client_and_no_sdk():
    out = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=120)
    assert {"sandbox", "catalog", "run"} <= {line.split()[0] for line in out.splitlines() if line.strip()}
    assert out.splitlines()[-1] == "loaded: []"
