"""Geometric morphometric statistics on arrays: alignment, linear models, ordination and errors."""
