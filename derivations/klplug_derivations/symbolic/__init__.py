"""Symbolic derivations of the lemmas."""
