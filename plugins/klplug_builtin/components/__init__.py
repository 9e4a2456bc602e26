"""The built-in constraints, links, fusions, forecasts and regularizers."""
