"""Tonnage schedules Kubernetes pods and buys the Azure nodes they run on.

The public interface is the `tonnage` command, its flags and its JSON. The only public Python name is
`__version__`: every submodule is internal and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
