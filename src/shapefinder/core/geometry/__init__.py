"""Boxes, polygons, poses, rasterization, IoU and non-maximum suppression."""
