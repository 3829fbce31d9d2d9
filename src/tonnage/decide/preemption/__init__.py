"""Making room by eviction, where buying cannot help."""
