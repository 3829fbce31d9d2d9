"""Binds pods to nodes that have room, and steers other schedulers' pods."""
