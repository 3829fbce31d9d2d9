"""From a snapshot to a plan, as a pure function. Start reading at `cycle.py`."""
