"""Reads the files that users hand to the offline commands."""
