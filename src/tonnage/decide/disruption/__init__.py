"""Decides which nodes go and where their pods will run. Start at `planner.py`."""
