"""Descriptors of small patches around points, aligned with an object's pose."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.pooling import (
    compute_cell_colours,
    compute_cell_means,
    compute_orientation_histograms,
)
from shapefinder.core.runtime.arrays import Array

_CELL_SIZE_PIXELS = 4
_COLOUR_CHANNELS = 3
_MAP_CHANNELS = 2
_GRADIENT_EPSILON = 1e-3
_COLOUR_EPSILON = 0.05
# The blocks' weights relative to the gradients, which have unit norm.
_COLOUR_WEIGHT = 0.5
_MAP_WEIGHT = 1.5


@dataclass(frozen=True)
class PatchDescriptor:
    """The configuration of a square patch's feature vector.

    Attributes
    ----------
    cell_count : int
        The number of cells along each axis.
    orientation_count : int
        The number of signed gradient orientations.
    use_square_root : bool
        Whether to take the square root of the histograms, which gives weak gradients more weight.
    """

    cell_count: int
    orientation_count: int
    use_square_root: bool

    def count_features(self, has_maps: bool) -> int:
        """Return the length of the feature vector, with or without the boundary network's maps."""
        return self.cell_count**2 * (self.orientation_count + _COLOUR_CHANNELS + _MAP_CHANNELS * has_maps)

    def compute_crop_matrices(self, points: Array, pose_matrices: Array) -> tuple[Array, tuple[int, int]]:
        """Compute the padded crops that are centred on points.

        Parameters
        ----------
        points : (n, k, 2) ndarray
            In image coordinates.
        pose_matrices : (n, 1 or k, 2, 2) ndarray
            Linear maps from a displacement in patch pixels to one in image pixels.

        Returns
        -------
        matrices : (n * k, 2, 3) ndarray
            Affine maps from crop to image coordinates.
        shape : (int, int)
            The rows and columns of each crop.
        """
        crop_size = self.cell_count * _CELL_SIZE_PIXELS + 2
        matrices = np.empty((*points.shape, 3))
        matrices[..., :2] = pose_matrices
        matrices[..., 2] = points - pose_matrices.sum(axis=-1) * (crop_size - 1) / 2
        return matrices.reshape(-1, 2, 3), (crop_size, crop_size)

    def compute_features(self, crops: Array, maps: Array | None) -> Array:
        """Compute the feature vectors of n patches.

        Parameters
        ----------
        crops, maps
            As returned by `FeaturePyramid.extract_crops`.

        Returns
        -------
        (n, feature_count) ndarray of float32
            The orientation histograms, the colours relative to the patch's mean, and the maps' means.
        """
        patch_count, cells_per_patch = len(crops), self.cell_count**2
        histograms = compute_orientation_histograms(crops, _CELL_SIZE_PIXELS, self.orientation_count)
        gradients = histograms.reshape(patch_count, -1)
        if self.use_square_root:
            gradients = np.sqrt(gradients)
        cell_colours = compute_cell_colours(crops, _CELL_SIZE_PIXELS).reshape(patch_count, cells_per_patch, 3)
        mean_colours = np.full((1, cells_per_patch), 1 / cells_per_patch, np.float32) @ cell_colours
        colours = (cell_colours - mean_colours).reshape(patch_count, -1)
        blocks = [
            gradients / (_compute_row_norms(gradients) + _GRADIENT_EPSILON),
            colours * (_COLOUR_WEIGHT / (_compute_row_norms(colours) + _COLOUR_EPSILON)),
        ]
        if maps is not None:
            map_means = compute_cell_means(maps, _CELL_SIZE_PIXELS // 2).reshape(patch_count, -1)
            blocks.append(map_means * (_MAP_WEIGHT / self.cell_count))
        return np.concatenate(blocks, axis=1)


def _compute_row_norms(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
