"""The method: arrays in, arrays out. No files, Qt or napari."""
