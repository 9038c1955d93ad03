"""The state of one napari window, which all its Shapefinder widgets and layers display."""
