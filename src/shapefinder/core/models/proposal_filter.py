"""The proposal stage: one coarse linear filter, evaluated at every position, size, angle and mirror state.

Its highest-scoring windows are passed to the tree. The filter is rotated rather than the image, so that
all angles share the cells of a scale and are scored in one matrix product.

An orientation is a pair (angle, mirrored).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from shapefinder.core.features.convolution import correlate
from shapefinder.core.features.extractors import compute_cell_rotation, count_cell_channels
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid, extract_cell_block
from shapefinder.core.features.hog_cells import (
    CONTRAST_CHANNEL,
    FOREGROUND_CHANNEL,
    compute_cubic_weights,
)
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.windows import Orientations, SearchRange, Windows
from shapefinder.core.runtime.arrays import Array, check_shape
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES

THRESHOLD_CHANNELS = [CONTRAST_CHANNEL, FOREGROUND_CHANNEL]
"""The cell channels that `ProposalFilter.channel_thresholds` apply to."""

# The width, in cells, of the neighbourhood in which those channels must reach their thresholds.
_THRESHOLD_NEIGHBOURHOOD = 5
_MIN_PEAK_SCORE = -1.8
# The channels are projected onto as few principal axes as retain this fraction of the filter's energy.
_RETAINED_ENERGY = 0.96
# The maximum length of an object, as a multiple of the image's diagonal.
_MAX_SIZE_OVER_DIAGONAL = 1.25
# The stride of the exhaustive search, in cells. The blocks' displacements compensate for it.
_SLIDING_WINDOW_STRIDE = 2
# Added to a sample's offset in cells before it is rounded to the radius of the block that it reads.
_RADIUS_ROUNDING_BIAS = 0.1


@dataclass(frozen=True, eq=False)
class ProposalFilter:
    """A linear filter over HOG cells.

    Attributes
    ----------
    grid : Grid
        The filter's cells, in template coordinates.
    weights : (grid.rows, grid.columns, channel_count) ndarray
    bias : float
    channel_thresholds : (2,) ndarray
        A window is scored only if each of `THRESHOLD_CHANNELS` reaches its threshold near the centre.
    """

    grid: Grid
    weights: Array
    bias: float
    channel_thresholds: Array

    def __post_init__(self) -> None:
        check_shape("weights", self.weights, (self.grid.rows, self.grid.columns, None))
        check_shape("channel_thresholds", self.channel_thresholds, (len(THRESHOLD_CHANNELS),))

    @classmethod
    def zeros(cls, grid: Grid, has_part_maps: bool = False) -> "ProposalFilter":
        """Return a filter that scores every window 0."""
        weights = np.zeros((grid.rows, grid.columns, count_cell_channels(has_part_maps)), np.float32)
        return cls(grid, weights, 0.0, np.zeros(len(THRESHOLD_CHANNELS)))


def enumerate_windows(
    grid: Grid,
    component_index: int,
    features: FeaturePyramid,
    search_range: SearchRange,
    scales_per_octave: int,
) -> Iterator[Windows]:
    """Enumerate the windows of an exhaustive sliding-window search.

    Parameters
    ----------
    grid : Grid
        Its cell size sets the stride.
    component_index : int
    features : FeaturePyramid
    search_range : SearchRange
    scales_per_octave : int

    Yields
    ------
    Windows
        Those of one scale, with a score of 0.
    """
    orientations = np.array(search_range.orientations)
    for scale_index in list_scale_indices(grid, features, search_range, scales_per_octave):
        cell_pixels = 2 ** (scale_index / scales_per_octave)
        rows, columns = (
            np.arange(min(cell_pixels, length / 2), length, _SLIDING_WINDOW_STRIDE * cell_pixels)
            for length in features.pyramid.shape
        )
        centres = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)
        yield _build_windows(
            grid,
            component_index,
            centres.repeat(len(orientations), axis=0),
            cell_pixels,
            np.tile(orientations, (len(centres), 1)),
        )


def apply_proposal_filters(
    filters: Sequence[ProposalFilter],
    search_ranges: Sequence[SearchRange],
    features: FeaturePyramid,
    scales_per_octave: int,
) -> Windows:
    """Return the windows at which a filter's score is a spatial local maximum.

    Parameters
    ----------
    filters : sequence of ProposalFilter
    search_ranges : sequence of SearchRange
        Both have one item for each mixture component.
    features : FeaturePyramid
    scales_per_octave : int

    Returns
    -------
    Windows
        With the filters' scores.
    """
    scale_indices = [
        list_scale_indices(proposal_filter.grid, features, search_range, scales_per_octave)
        for proposal_filter, search_range in zip(filters, search_ranges, strict=True)
    ]
    mean_cell_size = np.mean([proposal_filter.grid.cell_size for proposal_filter in filters])
    proposals = []
    for scale_index in sorted(set().union(*scale_indices)):
        cell_pixels = 2 ** (scale_index / scales_per_octave)
        cells, first_centre = _extract_image_cells(features, cell_pixels, cell_pixels / mean_cell_size)
        channel_maxima = _compute_local_maxima(cells[..., THRESHOLD_CHANNELS])
        for component_index, proposal_filter in enumerate(filters):
            if scale_index not in scale_indices[component_index]:
                continue
            searched = search_ranges[component_index].orientations
            positions, orientations, scores = _find_peaks(proposal_filter, cells, channel_maxima, searched)
            centres = first_centre + positions * cell_pixels
            proposals.append(
                _build_windows(
                    proposal_filter.grid, component_index, centres, cell_pixels, orientations, scores
                )
            )
    return Windows.concatenate(proposals)


def extract_proposal_features(grid: Grid, features: FeaturePyramid, poses: Sequence[Pose]) -> Array:
    """Return the features that `apply_proposal_filters` multiplies with the weights, for given windows.

    Parameters
    ----------
    grid : Grid
    features : FeaturePyramid
    poses : sequence of Pose

    Returns
    -------
    (pose_count, grid.rows, grid.columns, channel_count) ndarray
    """
    block_shape, interpolation, rotations = _compute_resampling(grid, poses, features.part_maps is not None)
    grid_centre = np.array([grid.row, grid.column])
    unrotated_poses = [Pose.from_centre(pose.to_image(grid_centre), pose.size) for pose in poses]
    # The outermost cells lack the neighbours that normalization needs, so they are only padding.
    cells = extract_cell_block(features, unrotated_poses, block_shape + 2, grid.cell_size)[:, 1:-1, 1:-1]
    window_cells = (
        interpolation @ cells.reshape(len(poses), -1, cells.shape[-1]) @ rotations.transpose(0, 2, 1)
    )
    return window_cells.reshape(len(poses), grid.rows, grid.columns, -1)


def list_scale_indices(
    grid: Grid, features: FeaturePyramid, search_range: SearchRange, scales_per_octave: int
) -> range:
    """Return the integers k for which cells of 2 ** (k / scales_per_octave) pixels cover the sizes."""
    max_size = min(search_range.max_size, _MAX_SIZE_OVER_DIAGONAL * np.hypot(*features.pyramid.shape))
    cell_pixels = grid.cell_size * np.array([search_range.min_size, max_size])
    first, last = np.round(scales_per_octave * np.log2(cell_pixels)).astype(int)
    return range(first, last + 1)


def _build_windows(
    grid: Grid,
    component_index: int,
    grid_centres: Array,
    cell_pixels: float,
    orientations: Array,
    scores: float | Array = 0.0,
) -> Windows:
    """Return windows from the centres of their grids, which are offset from the template's origin."""
    angles, mirrored = orientations.T
    size = cell_pixels / grid.cell_size
    windows = Windows.from_arrays(grid_centres, size, angles, mirrored, component_index, scores)
    return windows.with_centres(windows.transform_points(-np.array([[grid.row, grid.column]]))[:, 0])


def _extract_image_cells(features: FeaturePyramid, cell_pixels: float, size: float) -> tuple[Array, Array]:
    """Return the cells of the whole image with one cell of padding, and the first cell's centre."""
    block_shape = np.ceil(np.divide(features.pyramid.shape, cell_pixels)).astype(int) + 2
    row, column = np.subtract(features.pyramid.shape, 1) / 2
    (cells,) = extract_cell_block(features, [Pose(row, column, size)], block_shape, cell_pixels / size)
    return cells, np.array([row, column]) - (block_shape - 1) / 2 * cell_pixels


def _compute_resampling(grid: Grid, poses: Sequence[Pose], has_part_maps: bool) -> tuple[Array, Array, Array]:
    """Return the linear maps from an axis-aligned block of image cells to rotated windows' cells.

    Returns
    -------
    block_shape : (2,) ndarray of int
        The rows and columns of the block, which is centred on the grid.
    interpolation : (pose_count, grid_cell_count, block_cell_count) ndarray
        Bicubic weights.
    rotations : (pose_count, channel_count, channel_count) ndarray
        The rotations of the orientation channels.
    """
    grid_shape = grid.rows, grid.columns
    cell_offsets = np.indices(grid_shape).reshape(2, -1).T - (np.array(grid_shape) - 1) / 2
    positions = np.array(
        [Pose(0, 0, 1, pose.angle, pose.mirrored).to_image(cell_offsets) for pose in poses], np.float32
    )
    radii = np.round(abs(positions).max(axis=(0, 1)) + _RADIUS_ROUNDING_BIAS).astype(int)
    row_weights, column_weights = (
        compute_cubic_weights(positions[..., axis, None] - np.arange(-radius, radius + 1, dtype=np.float32))
        for axis, radius in enumerate(radii)
    )
    interpolation = row_weights[..., None] * column_weights[..., None, :]
    rotations = np.array([compute_cell_rotation(has_part_maps, pose.angle, pose.mirrored) for pose in poses])
    return 2 * radii + 1, interpolation.reshape(len(poses), len(cell_offsets), -1), rotations


@lru_cache(maxsize=32)
def _build_filter_bank(proposal_filter: ProposalFilter, searched: Orientations) -> tuple[Array, Array]:
    """Return the filter in each orientation, resampled onto image cells with projected channels.

    Returns
    -------
    bank : (block_rows, block_columns * axis_count, padded_orientation_count) ndarray
        The last axis is padded to a multiple of `LANES`.
    projection : (channel_count, axis_count) ndarray
        The principal axes of the channels.
    """
    poses = [Pose(0, 0, 1, angle, bool(mirrored)) for angle, mirrored in searched]
    channel_count = proposal_filter.weights.shape[-1]
    has_part_maps = channel_count == count_cell_channels(True)
    (block_rows, _), interpolation, rotations = _compute_resampling(
        proposal_filter.grid, poses, has_part_maps
    )
    rotated = proposal_filter.weights.reshape(-1, channel_count) @ rotations
    _, singular_values, axes = np.linalg.svd(rotated.reshape(-1, channel_count), full_matrices=False)
    energies = singular_values**2
    axis_count = np.searchsorted(np.cumsum(energies), _RETAINED_ENERGY * np.sum(energies)) + 1
    projection = axes[:axis_count].T
    bank = (interpolation.mT @ (rotated @ projection)).reshape(len(poses), -1).T
    bank = np.pad(bank, ((0, 0), (0, -len(poses) % LANES)))
    return np.ascontiguousarray(bank.reshape(block_rows, -1, bank.shape[1]), np.float32), projection


def _find_peaks(
    proposal_filter: ProposalFilter, cells: Array, channel_maxima: Array, searched: Orientations
) -> tuple[Array, Array, Array]:
    """Return the (n, 2) positions in cells, (n, 2) orientations and (n,) scores of the local maxima."""
    bank, projection = _build_filter_bank(proposal_filter, searched)
    orientations = np.array(searched)
    (row_count, column_count, _), axis_count = cells.shape, projection.shape[1]
    top, left = len(bank) // 2, bank.shape[1] // axis_count // 2
    padded = np.zeros((row_count + 2 * top, column_count + 2 * left, axis_count), np.float32)
    padded[top : top + row_count, left : left + column_count] = cells @ projection

    rows, columns = np.nonzero((channel_maxima >= proposal_filter.channel_thresholds).all(axis=-1))
    score_indices = np.full((row_count, column_count), -1)
    score_indices[rows, columns] = np.arange(len(rows))
    scores = np.empty((len(rows), bank.shape[2]), np.float32)
    bias = np.full(bank.shape[2], proposal_filter.bias, np.float32)
    offsets = (rows * padded.shape[1] + columns) * axis_count
    correlate(padded.reshape(-1), offsets, padded[0].size, 1, bank, bias, -np.inf, scores.reshape(-1))

    peaks = np.empty((scores.size // 3 + len(orientations), 4))
    peaks = peaks[: _find_local_maxima(scores[:, : len(orientations)].copy(), score_indices, peaks)]
    return peaks[:, :2], orientations[peaks[:, 2].astype(int)], peaks[:, 3]


@kernel
def _find_local_maxima(scores: Array, score_indices: Array, out: Array) -> int:
    """Write rows of (row, column, orientation index, score) to `out`, and return their number.

    `score_indices` maps a cell to its row of `scores`, or to -1 if it was not scored. A parabola through
    the neighbours gives each maximum a sub-cell position.
    """
    count = 0
    patch = np.empty((3, 3), np.float32)
    for row in range(1, score_indices.shape[0] - 1):
        for column in range(1, score_indices.shape[1] - 1):
            for orientation in range(scores.shape[1] if score_indices[row, column] >= 0 else 0):
                score = scores[score_indices[row, column], orientation]
                if not score > _MIN_PEAK_SCORE:
                    continue
                is_suppressed = False
                for i in range(9):
                    index = score_indices[row + i // 3 - 1, column + i % 3 - 1]
                    patch[i // 3, i % 3] = scores[index, orientation] if index >= 0 else score - 1
                    # On a tie, the earlier cell in raster order is the maximum.
                    is_suppressed = patch[i // 3, i % 3] > score or (i < 4 and patch[i // 3, i % 3] == score)
                    if is_suppressed:
                        break
                if not is_suppressed and count < len(out):
                    above, below, left, right = patch[0, 1], patch[2, 1], patch[1, 0], patch[1, 2]
                    out[count, 0] = row + (below - above) / (4 * score - 2 * (below + above))
                    out[count, 1] = column + (right - left) / (4 * score - 2 * (right + left))
                    out[count, 2], out[count, 3] = orientation, score
                    count += 1
    return count


def _compute_local_maxima(maps: Array) -> Array:
    """Return the maximum of (rows, columns, c) `maps` within `_THRESHOLD_NEIGHBOURHOOD` cells."""
    maxima = maps.copy()
    for view in maxima, maxima.swapaxes(0, 1):
        for _ in range(_THRESHOLD_NEIGHBOURHOOD // 2):
            np.maximum(view[1:], view[:-1], out=view[1:])
            np.maximum(view[:-1], view[1:], out=view[:-1])
    return maxima
