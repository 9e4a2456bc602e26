"""Conversion of an in-memory table to validated dates, assets and values."""
