"""Intelligent scissors: the closed outline through a few clicks that follows a specimen's boundary.

The strongest edge is often an interior one, such as an eye's. The clicks are therefore used first to fit a
colour model of the foreground and the background. A path step is cheap where it has the foreground on its
left and the background on its right.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, gaussian_filter1d
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from skimage.measure import approximate_polygon

from shapefinder.core.geometry.polygons import interpolate_outline, orient_anticlockwise, rasterize_polygon
from shapefinder.core.runtime.arrays import Array

_MAX_PATCH_SIZE = 160
_PATCH_PADDING = 4
_MIN_STRIDE_FRACTION = 1 / 800
"""The smallest sampling stride, as a fraction of the specimen's length. It bounds the time of many clicks."""
_MAX_DEVIATION_FRACTION = 0.45
"""How far the path may deviate from the chord between two clicks, as a fraction of the chord's length."""
_BACKGROUND_MIN_DISTANCE, _BACKGROUND_MAX_DISTANCE = 0.08, 0.25
"""The band outside the clicks in which background colours are sampled, in specimen lengths."""
_GREY_BIN_COUNT, _COLOUR_BIN_COUNT = 40, 20
_HISTOGRAM_SIGMA = 0.6
_FOREGROUND_PRIOR_MASS = 0.4
"""A few clicks miss parts of a specimen, so a colour that is rare in the background counts as foreground."""
_REGION_WEIGHT = 0.7
"""The weight of the foreground probability's gradient in a step's score. Contrast has the remainder."""
_REGION_GRADIENT_GAIN = 4
_CONTRAST_CLIP_PERCENTILE = 90
_MIN_STEP_COST = 0.15
_PATH_SMOOTHING_SIGMA, _PATH_TOLERANCE = 1.2, 0.3

_STEP_OFFSETS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])
_STEP_LENGTHS = np.hypot(*_STEP_OFFSETS.T)
_LEFT_NORMALS = (_STEP_OFFSETS[:, ::-1] * (-1, 1) / _STEP_LENGTHS[:, None]).astype(np.float32)


def snap_outline(image: Any, clicks: Array) -> Array:
    """Return the closed outline through `clicks` that follows the specimen's boundary.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, 3) array-like
        Only the region around `clicks` is read.
    clicks : (n, 2) ndarray
        Three or more (row, column) points on the boundary, in order, in either direction.

    Returns
    -------
    (m, 2) ndarray
        The outline's vertices, anticlockwise. They include `clicks`.
    """
    clicks = orient_anticlockwise(clicks)
    length = float(np.ptp(clicks, axis=0).max())
    colour_model = _ColourModel.fit(image, clicks, length)
    segments = np.stack([clicks, np.roll(clicks, -1, axis=0)], axis=1)
    return np.vstack([_trace_segment(image, endpoints, colour_model, length) for endpoints in segments])


@dataclass(frozen=True, eq=False)
class _Patch:
    """Every `stride`th pixel from `origin` on, as (channels, rows, columns): a short last axis is slow."""

    pixels: Array
    origin: Array
    stride: int

    @classmethod
    def extract(cls, image: Any, points: Array, margin: float, length: float) -> "_Patch":
        image_shape, margin = np.array(image.shape[:2]), margin + _PATCH_PADDING
        low = np.clip(points.min(axis=0) - margin, 0, image_shape - 1).astype(int)
        high = np.clip(points.max(axis=0) + margin + 1, low + 1, image_shape).astype(int)
        stride = int(np.ceil(max((high - low).max() / _MAX_PATCH_SIZE, _MIN_STRIDE_FRACTION * length)))
        pixels = np.atleast_3d(image[low[0] : high[0] : stride, low[1] : high[1] : stride])
        return cls(np.moveaxis(pixels, 2, 0).astype(np.float32, order="C"), low, stride)

    def get_nearest_indices(self, points: Array) -> Array:
        max_index = np.array(self.pixels.shape[1:]) - 1
        indices: Array = np.clip(np.round((points - self.origin) / self.stride), 0, max_index).astype(int)
        return indices


@dataclass(frozen=True, eq=False)
class _ColourModel:
    """A histogram of foreground `probabilities`, with one axis for each channel, binned by `bin_edges`."""

    bin_edges: Array
    probabilities: Array

    @classmethod
    def fit(cls, image: Any, clicks: Array, length: float) -> "_ColourModel":
        patch = _Patch.extract(image, clicks, _BACKGROUND_MAX_DISTANCE * length, length)
        pixels, channel_count = patch.pixels, len(patch.pixels)
        polygon = (interpolate_outline(clicks) - patch.origin) / patch.stride
        foreground_mask = rasterize_polygon(polygon, pixels.shape[1:])
        distances = distance_transform_edt(~foreground_mask) * patch.stride
        background_mask = distances > _BACKGROUND_MIN_DISTANCE * length
        edges = np.histogram_bin_edges(pixels, _GREY_BIN_COUNT if channel_count == 1 else _COLOUR_BIN_COUNT)
        foreground, background = (
            gaussian_filter(np.histogramdd(pixels[:, mask].T, [edges] * channel_count)[0], _HISTOGRAM_SIGMA)
            / max(mask.sum(), 1)
            for mask in (foreground_mask, background_mask)
        )
        foreground += _FOREGROUND_PRIOR_MASS / foreground.size
        return cls(edges, (foreground / (foreground + background)).astype(np.float32))

    def predict_foreground(self, pixels: Array) -> Array:
        low, high, bin_count = self.bin_edges[0], self.bin_edges[-1], len(self.probabilities)
        bins = np.clip((pixels - low) * (bin_count / (high - low)), 0, bin_count - 1).astype(int)
        probabilities: Array = self.probabilities[*bins]
        return probabilities


def _trace_segment(image: Any, endpoints: Array, colour_model: _ColourModel, length: float) -> Array:
    """Return the (n, 2) path from the first of (2, 2) `endpoints` up to, but excluding, the second."""
    chord_length = float(np.linalg.norm(endpoints[1] - endpoints[0]))
    patch = _Patch.extract(image, endpoints, _MAX_DEVIATION_FRACTION * chord_length, length)
    contrast = np.sqrt(np.square(_compute_normal_gradients(patch.pixels)).sum(axis=1))
    # Clipping stops one very strong edge nearby from pulling the path off a fainter, closer one.
    max_contrast = max(np.percentile(contrast.max(axis=0), _CONTRAST_CLIP_PERCENTILE), 1e-12)
    contrast = np.minimum(contrast / max_contrast, 1)
    region_gradients = _compute_normal_gradients(colour_model.predict_foreground(patch.pixels))
    region_scores = np.clip(_REGION_GRADIENT_GAIN * region_gradients, -1, 1)
    scores = _REGION_WEIGHT * region_scores + (1 - _REGION_WEIGHT) * contrast
    costs = (_MIN_STEP_COST + (1 - scores) ** 2) * _STEP_LENGTHS[:, None, None]
    path = _find_shortest_path(costs, *patch.get_nearest_indices(endpoints))
    smoothed = gaussian_filter1d(path.astype(float), _PATH_SMOOTHING_SIGMA, axis=0, mode="nearest")
    interior = approximate_polygon(smoothed, _PATH_TOLERANCE)[1:-1]
    return np.vstack([endpoints[0], interior * patch.stride + patch.origin])


def _compute_normal_gradients(values: Array) -> Array:
    """Return the (8, ...) derivatives of (..., rows, columns) `values` along each of `_LEFT_NORMALS`."""
    gradient = [gaussian_filter(values, 1.0, order, axes=(-2, -1)) for order in ((1, 0), (0, 1))]
    # A matrix product would start BLAS's threads, which takes longer than the computation.
    derivatives: Array = np.einsum("sg,g...->s...", _LEFT_NORMALS, gradient)
    return derivatives


def _find_shortest_path(costs: Array, start: Array, end: Array) -> Array:
    """Return the (n, 2) pixels of the cheapest path, for (8, rows, columns) `costs` of `_STEP_OFFSETS`."""
    # scikit-image's minimum-cost paths do not support costs that depend on the direction.
    direction_count, rows, columns = costs.shape
    nodes = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    padded = np.pad(nodes, 1, mode="edge")
    neighbours = np.dstack([padded[row:, column:][:rows, :columns] for row, column in _STEP_OFFSETS + 1])
    row_pointers = np.arange(0, costs.size + 1, direction_count, dtype=np.int32)
    weights = np.moveaxis(costs, 0, 2).ravel()
    graph = csr_array((weights, neighbours.ravel(), row_pointers), shape=(nodes.size,) * 2)
    _, predecessors = dijkstra(graph, indices=nodes[*start], return_predecessors=True)
    path = [nodes[*end]]
    while predecessors[path[-1]] >= 0:
        path.append(predecessors[path[-1]])
    return np.column_stack(np.divmod(path[::-1], columns))
