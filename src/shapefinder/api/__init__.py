"""Blocking wrappers of the workflows. A `progress` callback receives each step's `Progress`."""
