"""Ways to arrange pending pods on old and new nodes. Each works through the one fit."""
