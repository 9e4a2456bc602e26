"""Live learners and their state files."""
