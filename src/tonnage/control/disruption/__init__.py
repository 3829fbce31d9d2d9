"""Carries out the commands of the disruption planner. Start at `controller.py`, then `executor.py`."""
