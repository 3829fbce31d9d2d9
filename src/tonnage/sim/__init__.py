"""The real controllers over virtual time, with an in-memory cluster and cloud."""
