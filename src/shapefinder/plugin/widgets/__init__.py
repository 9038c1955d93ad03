"""The controls in the dock."""
