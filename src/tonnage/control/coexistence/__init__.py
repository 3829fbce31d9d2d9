"""Leaves alone what another scheduler or autoscaler still manages."""
