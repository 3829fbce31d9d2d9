"""Grows and shrinks node groups, and reports on them as Cluster Autoscaler does."""
