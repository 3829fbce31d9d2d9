"""How fast schedulers bind a burst of pods through a real API server."""
