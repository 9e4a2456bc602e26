"""Subclasses that override private Numba methods; they pin the Numba version."""
