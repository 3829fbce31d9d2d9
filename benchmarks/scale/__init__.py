"""`tonnage run` beside a large cluster."""
