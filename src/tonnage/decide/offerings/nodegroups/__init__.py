"""Node groups: their instances as machines, their offers, and Cluster Autoscaler's rules."""
