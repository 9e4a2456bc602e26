"""Planning, execution, checkpoints and results of parameter sweeps."""
