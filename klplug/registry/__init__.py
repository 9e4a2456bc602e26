"""Plugin hooks, discovery and lookup by name."""
