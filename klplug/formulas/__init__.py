"""Parsing, differentiation and code generation for formulas. This package imports SymPy."""
