"""The status of NodePools and node classes."""
