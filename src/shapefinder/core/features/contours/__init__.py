"""Boundary maps, contour fragments and their descriptors."""
