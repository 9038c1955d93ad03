"""Landmarks from the backbone's tokens: a heatmap for each, then a regression to sub-token precision."""

from dataclasses import dataclass

import numpy as np
import scipy

from shapefinder.core.features.backbone import PATCH_SIZE, TOKEN_SIZE, Backbone, upsample_maps
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

_UPSAMPLING = 2
# A heatmap also reads the leading components of the four adjacent tokens, and fewer of the smoothed tokens
# at a distance in four directions.
_ADJACENT_COMPONENT_COUNT = 48
_ADJACENT_WEIGHT = 0.7
_CONTEXT_COMPONENT_COUNT = 24
_CONTEXT_DISTANCE = 2
CONTEXT_SIZE = 4 * (_ADJACENT_COMPONENT_COUNT + _CONTEXT_COMPONENT_COUNT)
"""The number of values that `add_context` appends to a token."""
# Position priors are heavy-tailed: (1 + d² / 3) to the power of minus a weight, for a Mahalanobis distance d.
_PRIOR_DEGREES_OF_FREEDOM = 3
_MARGINAL_PRIOR_WEIGHT = 1.5
_RESIDUAL_MARGINAL_WEIGHT = 0.3
_CONDITIONAL_PRIOR_WEIGHT = 2.5
# Few examples understate a covariance. The floor is in squared tokens.
_PRIOR_INFLATION = 1.5
_PRIOR_VARIANCE_FLOOR = 0.35
# A heatmap's mode is found by mean shift with a Gaussian of this standard deviation, in tokens.
_MEAN_SHIFT_STD = 1.2
_MEAN_SHIFT_STEPS = 3
_NEIGHBOUR_OFFSETS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


@dataclass(frozen=True, eq=False)
class TokenLocalizer:
    """Locates points in an aligned crop. Positions count tokens from the corner of `grid`.

    Attributes
    ----------
    grid : Grid
        The crop in template coordinates, with one cell for each token.
    projection : (TOKEN_SIZE + 1, component_count) ndarray
        The affine map that reduces a token.
    heatmap_weights : (k, component_count + CONTEXT_SIZE) ndarray
        Applied to the result of `add_context`.
    prior_means : (k, 2) ndarray
        Each point's mean position.
    prior_covariance : (2 * k, 2 * k) ndarray
        The joint covariance of the points' positions.
    displacement_weights : (k, 5 * component_count + 1, 2) ndarray
        Map the tokens around an estimate to its displacement. The last row is the bias.
    """

    grid: Grid
    projection: Array
    heatmap_weights: Array
    prior_means: Array
    prior_covariance: Array
    displacement_weights: Array

    def __post_init__(self) -> None:
        check_shape("projection", self.projection, (TOKEN_SIZE + 1, None))
        point_count, component_count = len(self.heatmap_weights), self.projection.shape[1]
        check_shape("heatmap_weights", self.heatmap_weights, (point_count, component_count + CONTEXT_SIZE))
        check_shape("prior_means", self.prior_means, (point_count, 2))
        check_shape("prior_covariance", self.prior_covariance, (2 * point_count, 2 * point_count))
        input_count = len(_NEIGHBOUR_OFFSETS) * component_count + 1
        check_shape("displacement_weights", self.displacement_weights, (point_count, input_count, 2))
        check_range("the token grid's rows and columns", (self.grid.rows, self.grid.columns), 2)

    def locate(self, tokens: Array, pose: Pose) -> tuple[Array, Array]:
        """Locate the points in one crop.

        Parameters
        ----------
        tokens : (rows, columns, TOKEN_SIZE) ndarray
            From `extract_aligned_tokens`.
        pose : Pose
            The crop's pose.

        Returns
        -------
        points : (k, 2) ndarray
            In image coordinates.
        deviations : (k,) ndarray
            The mean distance of each heatmap's mass from its point, in object lengths.
        """
        tokens = project_tokens(tokens, self.projection)
        logits = upsample_maps(np.moveaxis(add_context(tokens) @ self.heatmap_weights.T, -1, 0), _UPSAMPLING)
        centres = list_token_centres(self.grid, _UPSAMPLING)
        flat_logits = logits.reshape(len(logits), -1)
        log_prior = compute_marginal_log_prior(centres, self.prior_means, self.prior_covariance)
        conditional = self._compute_conditional_log_prior(
            centres, scipy.special.softmax(flat_logits + log_prior, axis=1)
        )
        heatmaps = scipy.special.softmax(
            flat_logits + _RESIDUAL_MARGINAL_WEIGHT * log_prior + conditional, axis=1
        )

        smoothed = scipy.ndimage.uniform_filter(heatmaps.reshape(logits.shape), (1, 3, 3))
        positions = centres[smoothed.reshape(heatmaps.shape).argmax(axis=1)]
        for _ in range(_MEAN_SHIFT_STEPS):
            squared_distances = ((centres - positions[:, None]) ** 2).sum(axis=-1)
            weights = heatmaps * np.exp(-squared_distances / (2 * _MEAN_SHIFT_STD**2))
            positions = weights @ centres / weights.sum(axis=1, keepdims=True)
        displacements = sample_neighbourhoods(tokens, positions)[:, None] @ self.displacement_weights[:, :-1]
        positions = positions + displacements[:, 0] + self.displacement_weights[:, -1]
        deviations = (heatmaps * np.linalg.norm(centres - positions[:, None], axis=-1)).sum(axis=1)
        return pose.to_image(self.grid.to_template(positions)), deviations * self.grid.cell_size

    def _compute_conditional_log_prior(self, centres: Array, heatmaps: Array) -> Array:
        """Return each point's (k, n) log prior, given all other points' `heatmaps` as noisy observations."""
        point_count, indices = len(heatmaps), np.arange(len(heatmaps))
        means = heatmaps @ centres
        offsets = centres - means[:, None]
        noise = (heatmaps[..., None] * offsets).mT @ offsets
        covariance = self.prior_covariance.reshape(point_count, 2, point_count, 2).copy()
        covariance[indices, :, indices] += noise
        precision = np.linalg.inv(covariance.reshape(self.prior_covariance.shape))
        residuals = (precision @ (means - self.prior_means).ravel()).reshape(point_count, 2, 1)
        conditional = np.linalg.inv(precision.reshape(covariance.shape)[indices, :, indices])
        conditional_means = means - (conditional @ residuals)[..., 0]
        return _CONDITIONAL_PRIOR_WEIGHT * _compute_log_prior(centres, conditional_means, conditional - noise)


def add_context(tokens: Array) -> Array:
    """Append a summary of each token's surroundings to (rows, columns, c) projected tokens."""
    adjacent = _list_shifted_maps(_ADJACENT_WEIGHT * tokens[..., -_ADJACENT_COMPONENT_COUNT:], 1)
    smoothed = scipy.ndimage.uniform_filter(tokens[..., -_CONTEXT_COMPONENT_COUNT:], (3, 3, 1))
    return np.concatenate([tokens, *adjacent, *_list_shifted_maps(smoothed, _CONTEXT_DISTANCE)], axis=-1)


def _list_shifted_maps(maps: Array, distance: int) -> list[Array]:
    """Return (rows, columns, c) `maps` shifted by `distance` in each of four directions."""
    rows, columns = maps.shape[:2]
    padded = np.pad(maps, ((distance, distance), (distance, distance), (0, 0)), "edge")
    return [padded[top:, left:][:rows, :columns] for top, left in distance * (1 + _NEIGHBOUR_OFFSETS[1:])]


def extract_aligned_tokens(
    backbone: Backbone,
    image: InputImage,
    grid: Grid,
    pose: Pose,
    gains: Array | None = None,
    distortion: Array | None = None,
) -> Array:
    """Compute the tokens of the crop that `pose` places on `image`.

    Parameters
    ----------
    backbone : Backbone
    image : InputImage
    grid : Grid
        The crop in template coordinates.
    pose : Pose
    gains : (3, 1, 1) ndarray, optional
        See `Backbone.extract_tokens`.
    distortion : (2, 2) ndarray, optional
        A linear map of template coordinates that is applied before `pose`.

    Returns
    -------
    (grid.rows, grid.columns, TOKEN_SIZE) ndarray
    """
    linear = np.eye(2) if distortion is None else distortion
    corners = grid.to_template(get_box_corners((-1, -1, grid.rows + 1, grid.columns + 1)))
    bounds = compute_bounding_box(pose.to_image(corners @ linear.T))
    pyramid = image.build_pyramid(pose.size * grid.cell_size / PATCH_SIZE, bounds)
    first_centre = pose.to_image(linear @ grid.to_template(np.full(2, 0.5)))
    matrix = np.column_stack([pose.matrix[:, :2] @ linear * grid.cell_size, first_centre])
    return backbone.extract_tokens(pyramid, matrix, (grid.rows, grid.columns), gains)


def project_tokens(tokens: Array, projection: Array) -> Array:
    """Apply an affine `projection`, whose last row is the offset, to (..., TOKEN_SIZE) tokens."""
    flat = tokens.reshape(-1, TOKEN_SIZE).astype(np.float32, copy=False)
    return (flat @ projection[:-1] + projection[-1]).reshape(*tokens.shape[:-1], -1)


def list_token_centres(grid: Grid, upsampling: int = 1) -> Array:
    """Return the (n, 2) centres of a grid's cells, each split `upsampling` ways, in cells."""
    indices = np.indices((upsampling * grid.rows, upsampling * grid.columns)).reshape(2, -1).T
    return (indices + 0.5) / upsampling


def compute_marginal_log_prior(centres: Array, means: Array, covariance: Array) -> Array:
    """Return the (k, n) log prior of each point alone at (n, 2) `centres`, given the joint `covariance`."""
    indices = np.arange(len(means))
    blocks = covariance.reshape(len(means), 2, len(means), 2)[indices, :, indices]
    return _MARGINAL_PRIOR_WEIGHT * _compute_log_prior(centres, means, blocks)


def _compute_log_prior(centres: Array, means: Array, covariances: Array) -> Array:
    precisions = np.linalg.inv(_PRIOR_INFLATION * covariances + _PRIOR_VARIANCE_FLOOR * np.eye(2))
    offsets = centres - means[:, None]
    squared_distances = ((offsets @ precisions) * offsets).sum(axis=-1)
    return -np.log1p(squared_distances / _PRIOR_DEGREES_OF_FREEDOM).astype(np.float32)


def sample_neighbourhoods(tokens: Array, positions: Array) -> Array:
    """Interpolate (rows, columns, c) tokens at and one token around (n, 2) positions, giving (n, 5 * c)."""
    last = np.array(tokens.shape[:2]) - 1
    indices = np.clip(positions[:, None] + _NEIGHBOUR_OFFSETS - 0.5, 0, last)
    corners = np.minimum(indices.astype(int), last - 1)
    fractions = (indices - corners).astype(np.float32)
    rows, columns, down, right = corners[..., 0], corners[..., 1], fractions[..., :1], fractions[..., 1:]
    upper = tokens[rows, columns] * (1 - right) + tokens[rows, columns + 1] * right
    lower = tokens[rows + 1, columns] * (1 - right) + tokens[rows + 1, columns + 1] * right
    return (upper * (1 - down) + lower * down).reshape(len(positions), -1)
