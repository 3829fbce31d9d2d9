"""Kubernetes objects as the API spells them, holding only the fields that Tonnage reads."""
