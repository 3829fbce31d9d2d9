"""The scripts and styles that ship with the package."""

import functools
from importlib import resources
from pathlib import PurePath

TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@functools.cache
def assets() -> dict[str, str]:
    """Returns the static files' contents, by file name."""
    files = (resources.files(__package__) / "static").iterdir()
    return {
        file.name: file.read_text(encoding="utf-8") for file in files if PurePath(file.name).suffix in TYPES
    }
