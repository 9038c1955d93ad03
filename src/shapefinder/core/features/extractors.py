"""The dense cell features that the proposal filters and the And-Or tree read."""

from typing import Protocol

import numpy as np

from shapefinder.core.features import hog_cells
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.runtime.arrays import Array

PART_MAP_COUNT = 16
"""The number of part maps: the object's probability, then each part's."""

# Brings the part maps to about the magnitude of a HOG cell.
_PART_MAP_GAIN = np.float32(0.5)


class FeatureExtractor(Protocol):
    """Computes some of the channels of a grid of cells."""

    @property
    def channel_count(self) -> int:
        """The number of channels."""

    def extract_cells(
        self, features: FeaturePyramid, matrices: Array, shape: tuple[int, int], cell_width: int, sizes: Array
    ) -> Array:
        """Compute the cells of n crops.

        Parameters
        ----------
        features : FeaturePyramid
        matrices : (n, 2, 3) ndarray
            Affine maps from crop to image coordinates.
        shape : (int, int)
            The pixel rows and columns of a crop, with one pixel of padding on each edge.
        cell_width : int
            In crop pixels.
        sizes : (n,) ndarray
            The length of each crop's object, in image pixels.

        Returns
        -------
        (n, cell_rows, cell_columns, channel_count) ndarray of float32
        """

    def compute_channel_rotation(self, angle: float, mirrored: bool) -> Array:
        """Return the square matrix that maps an image-aligned cell to the cell of a rotated window."""


class HogExtractor:
    """Gradient orientation, contrast and colour, and the boundary network's maps."""

    channel_count = hog_cells.CHANNEL_COUNT

    def extract_cells(
        self, features: FeaturePyramid, matrices: Array, shape: tuple[int, int], cell_width: int, sizes: Array
    ) -> Array:
        """See `FeatureExtractor`."""
        return hog_cells.compute_cell_features(*features.extract_crops(matrices, shape, sizes), cell_width)

    def compute_channel_rotation(self, angle: float, mirrored: bool) -> Array:
        """See `FeatureExtractor`."""
        return hog_cells.compute_channel_rotation(angle, mirrored)


class PartMapExtractor:
    """The part probabilities that a classifier derived from the backbone's tokens."""

    channel_count = PART_MAP_COUNT

    def extract_cells(
        self, features: FeaturePyramid, matrices: Array, shape: tuple[int, int], cell_width: int, sizes: Array
    ) -> Array:
        """See `FeatureExtractor`. The maps are smooth, so they are sampled at the cells' centres."""
        assert features.part_maps
        first_centre = (cell_width + 1) / 2
        cell_to_crop = [[cell_width, 0, first_centre], [0, cell_width, first_centre], [0, 0, 1]]
        cell_shape = (shape[0] - 2) // cell_width, (shape[1] - 2) // cell_width
        cells = features.part_maps.warp(matrices @ cell_to_crop, cell_shape).transpose(0, 2, 3, 1)
        # The square root makes an uncertain part count.
        return _PART_MAP_GAIN * np.sqrt(np.maximum(cells, 0), order="C")

    def compute_channel_rotation(self, angle: float, mirrored: bool) -> Array:
        """Return the identity: a part's label does not depend on the window's pose."""
        return np.eye(PART_MAP_COUNT)


def list_extractors(has_part_maps: bool) -> tuple[FeatureExtractor, ...]:
    """Return the extractors whose channels make up a cell, in order."""
    return (HogExtractor(), PartMapExtractor()) if has_part_maps else (HogExtractor(),)


def count_cell_channels(has_part_maps: bool) -> int:
    """Return the number of channels in a cell."""
    return sum(extractor.channel_count for extractor in list_extractors(has_part_maps))


def compute_cell_rotation(has_part_maps: bool, angle: float, mirrored: bool) -> Array:
    """Return the block-diagonal matrix of all extractors' channel rotations."""
    matrix, start = np.zeros((count_cell_channels(has_part_maps),) * 2, np.float32), 0
    for extractor in list_extractors(has_part_maps):
        channels = slice(start, start := start + extractor.channel_count)
        matrix[channels, channels] = extractor.compute_channel_rotation(angle, mirrored)
    return matrix
