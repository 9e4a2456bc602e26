"""The `Market` class."""
