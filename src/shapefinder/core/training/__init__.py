"""Training a model from annotated images."""
