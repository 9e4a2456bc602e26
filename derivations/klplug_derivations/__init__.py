"""SymPy derivations of the lemmas, code generation from them, and verification of the compiled kernels."""
