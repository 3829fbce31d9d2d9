"""Evicts pods so that others can run."""
