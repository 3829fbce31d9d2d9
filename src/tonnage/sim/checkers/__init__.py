"""Judges of plans and simulated runs.

They restate kube-scheduler's filters and Karpenter's contract in plain Python, and read the model only as
data, so that a mistake in the code that decides is not repeated by the code that judges it.
"""

from tonnage.sim.checkers.plans import check_plan
from tonnage.sim.checkers.referee import Referee

__all__ = ["Referee", "check_plan"]
