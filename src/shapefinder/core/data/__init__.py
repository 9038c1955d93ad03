"""The data types that all layers share: specimens, datasets, scales and settings."""
