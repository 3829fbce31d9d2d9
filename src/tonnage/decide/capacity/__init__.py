"""Nodes that no pending pod asks for: those of static pools, of groups' minimums, and of headroom."""
