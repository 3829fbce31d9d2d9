import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["pytester", "tests.leak_gate", "tests.live"]

# Otherwise NumPy's BLAS starts a pool of threads that nothing can stop.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# The same examples on every run and machine, however busy it is.
settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The folder of other people's data, which is not part of the repository."""
    folder = Path(os.environ.get("TONNAGE_SHARED") or pytestconfig.rootpath.parent / "shared")
    if not (folder / "data").is_dir():
        pytest.skip("needs third-party data: set TONNAGE_SHARED to the folder that holds data/")
    return folder
