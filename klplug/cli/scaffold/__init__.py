"""The generator of new plugin packages, and its templates."""
