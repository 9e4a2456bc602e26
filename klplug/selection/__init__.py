"""Walk-forward selection: ranking configurations in training windows, and holding the selected ones."""
