"""Versioned storage of dataclasses and the model file."""
