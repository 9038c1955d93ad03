"""Image features: pyramids, HOG cells, patches, contour fragments and the pretrained backbone."""
