"""Running one strategy over one market."""
