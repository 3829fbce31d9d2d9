"""Wires the controllers to a real cluster and to Azure, and runs them as a process."""
