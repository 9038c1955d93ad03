"""Conversions between napari layers and frame sources or specimens. Nothing here uses Qt."""
