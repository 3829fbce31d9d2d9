"""Why a pod waits: the one blocking rule, its numbers, and the smallest fix."""
