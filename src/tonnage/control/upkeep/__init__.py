"""Watches for drift and for lost spot VMs."""
