"""Commands, rendering, and the wiring that picks adapters."""
