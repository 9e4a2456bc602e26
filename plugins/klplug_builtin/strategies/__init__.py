"""The built-in strategies other than the KL simplex."""
