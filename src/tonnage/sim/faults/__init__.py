"""Faults for a simulation: in the controller's calls and watches, in its process, and in Azure."""
