"""The checks that `klplug verify` runs."""
