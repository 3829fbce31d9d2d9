"""Events in, one incrementally kept view of the cluster out."""
