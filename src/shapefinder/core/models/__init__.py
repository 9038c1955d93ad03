"""The trained components of a model, and their forward passes."""
