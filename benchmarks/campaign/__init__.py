"""The fault campaign: small seeded worlds, each under its own mix of faults."""
