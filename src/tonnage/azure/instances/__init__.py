"""Makes, finds and deletes the VM of a claim."""
