"""The components that plugins provide: constraints, links, fusions, forecasts and regularizers."""
