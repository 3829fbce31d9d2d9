"""Installs conda-forge packages into FOLDER/prefix. Usage: download FOLDER PACKAGE...

A process of its own, because rattler starts threads that never end.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(folder: Path, packages: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder / "prefix", cache_dir=folder / "packages", show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # Rattler's errors share no narrower base.
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # Native threads that call into a closing interpreter can crash it.
