"""Generators of the coefficient kernels and of the lemmas page."""
