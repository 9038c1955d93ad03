"""Image files as arrays and frame sources."""
