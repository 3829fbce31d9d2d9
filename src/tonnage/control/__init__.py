"""Reconcilers that carry out plans through the ports."""
