"""The connection to an API server: credentials, HTTP, and the Lease."""
