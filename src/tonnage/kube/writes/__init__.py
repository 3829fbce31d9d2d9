"""What Tonnage writes to a cluster."""
