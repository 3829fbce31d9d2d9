"""Bin packing by price. It knows items and bins, and nothing of Kubernetes."""
