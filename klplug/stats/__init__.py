"""Performance metrics, stochastic dominance and significance tests."""
