"""Restrictions on the weights of a portfolio."""
