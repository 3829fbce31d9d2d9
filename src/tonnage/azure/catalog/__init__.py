"""What Azure sells: sizes, prices, quota, and what is unavailable."""
