"""Scale sets and AKS VMs pools as node groups. `specs`, `settings` and `offline` load no SDK."""
