"""Spare room for CapacityBuffers: found after real pods have theirs, and bought where it lacks."""
