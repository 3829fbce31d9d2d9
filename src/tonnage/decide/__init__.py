"""Pure functions from a view to a plan. Start at `provision.py` and `disruption/planner.py`."""
