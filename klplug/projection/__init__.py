"""Euclidean projections onto portfolio limits."""
