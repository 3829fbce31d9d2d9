"""Carries out the commands of the disruption planner. Read `controller`, `executor`, `execution`."""
