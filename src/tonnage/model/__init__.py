"""Frozen values that every layer shares. Times are Unix seconds; durations are seconds."""
