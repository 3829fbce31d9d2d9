"""Keeps gangs' deadlines, and reports their status."""
