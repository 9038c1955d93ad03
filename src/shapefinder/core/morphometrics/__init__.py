"""Procrustes alignment, shape and pose priors, semilandmarks and measurements."""
