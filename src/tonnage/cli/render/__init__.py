"""Results as tables, JSON and reports."""
