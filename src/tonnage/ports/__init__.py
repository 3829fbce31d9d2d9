"""What the controllers need from a cluster and from a cloud. Every write is safe to repeat."""
