"""Measurements, each one command. The figures and their method are in docs/performance.md."""
