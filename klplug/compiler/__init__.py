"""Compilation of Python functions to machine code. All uses of Numba's internals are in this package."""
