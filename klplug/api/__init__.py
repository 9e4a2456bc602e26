"""The public entry points, which combine the lower layers."""
