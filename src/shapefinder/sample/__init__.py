"""Synthetic fish with ground truth, for the demo and the tests."""
