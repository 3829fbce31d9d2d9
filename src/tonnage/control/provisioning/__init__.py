"""Plans for the pods that found no room, and buys their nodes."""
