"""The features of one detection window, from which the tree infers its latent variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.contours.orientation_cells import pool_orientations
from shapefinder.core.features.contours.pieces import BlockPieces, cut_pieces
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

WINDOW_BATCH_SIZE = 32
"""The number of windows whose features are extracted at once, which bounds the memory."""
BIAS_FEATURE = 5.0
"""A constant feature, since the paper has no bias term. It is large so that it is hardly regularized."""

# Applied to the sum of 2x2 cells.
_POOLING_SCALE = np.float32(1 / 3)


@dataclass(frozen=True, eq=False)
class WindowFeatures:
    """The X of the paper.

    Attributes
    ----------
    cells : (grid.rows, grid.columns, channel_count) ndarray of float32
        The dense cells.
    fragments : Fragments
        The contour fragments within the window, in cells from the grid's top left corner.
    root_features : ndarray of float32
        The root's features that do not depend on latent variables: the pooled contours and cells, the
        angle penalty and the bias.
    pieces : BlockPieces or None
        The pieces of `fragments`, for a tree with `scores_pieces`.
    """

    cells: Array
    fragments: Fragments
    root_features: Array
    pieces: BlockPieces | None = None

    def with_fragments(self, structure: TreeStructure, fragments: Fragments) -> "WindowFeatures":
        """Return a copy that has `fragments`, and the features that `structure` derives from them."""
        shape, root_features, pieces = (structure.grid.rows, structure.grid.columns), self.root_features, None
        if size := structure.pooled_contour_size:
            pooled = structure.pooling_weight * pool_orientations(fragments, shape)
            root_features = np.concatenate([pooled.ravel(), root_features[size:]])
        if structure.scores_pieces:
            pieces = cut_pieces(fragments, shape, structure.block_shape, structure.min_piece_length)
        return WindowFeatures(self.cells, fragments, root_features, pieces)


def extract_window_features(
    structure: TreeStructure, features: FeaturePyramid, poses: Sequence[Pose], pose_prior: PosePrior
) -> list[WindowFeatures]:
    """Extract the features of several windows of one image.

    Parameters
    ----------
    structure : TreeStructure
    features : FeaturePyramid
    poses : sequence of Pose
    pose_prior : PosePrior
        Gives the angle penalty.

    Returns
    -------
    list of WindowFeatures
        One for each pose.
    """
    grid, (root_rows, root_columns) = structure.grid, structure.root_cell_shape
    if structure.dense_cells and poses:
        cells = grid.extract_features(features, poses)
    else:
        cells = np.empty((len(poses), grid.rows, grid.columns, 0), np.float32)
    row_sums = cells[:, : 2 * root_rows : 2] + cells[:, 1 : 2 * root_rows : 2]
    block_sums = row_sums[:, :, : 2 * root_columns : 2] + row_sums[:, :, 1 : 2 * root_columns : 2]
    pooled_cells = block_sums * _POOLING_SCALE
    angle_penalties = pose_prior.compute_angle_penalty(np.array([pose.angle for pose in poses]))
    pooled_contours, windows = np.zeros(structure.pooled_contour_size), []
    for i, pose in enumerate(poses):
        fragments = clip_fragments_to_window(get_tree_fragments(structure, features, pose.size), grid, pose)
        scalars = structure.angle_weight * angle_penalties[i], BIAS_FEATURE
        root_features = np.concatenate([pooled_contours, pooled_cells[i].ravel(), scalars], dtype=np.float32)
        window = WindowFeatures(cells[i].copy(), fragments, root_features)
        windows.append(window.with_fragments(structure, fragments))
    return windows


def get_tree_fragments(structure: TreeStructure, features: FeaturePyramid, size: float) -> Fragments:
    """Return the fragments, in image coordinates, that a tree reads in windows of `size` pixels."""
    if structure.pb_resolution:
        return features.get_pb_fragments(int(features.select_octave(size, structure.pb_resolution)))
    return features.get_fragments(int(features.select_octave(size)))


def clip_fragments_to_window(fragments: Fragments, grid: Grid, pose: Pose) -> Fragments:
    """Return the parts of an image's fragments that lie in a window.

    Parameters
    ----------
    fragments : Fragments
        In image coordinates.
    grid : Grid
    pose : Pose

    Returns
    -------
    Fragments
        In cells from the grid's top left corner. A fragment is split wherever it leaves the window.
    """
    return clip_fragments_to_cells(fragments, pose, grid.corner, grid.cell_size, (grid.rows, grid.columns))


def clip_fragments_to_cells(
    fragments: Fragments, pose: Pose, corner: Array, cell_size: float, shape: tuple[int, int]
) -> Fragments:
    """As `clip_fragments_to_window`, for any `shape` of cells from a (2,) `corner` of the template."""
    matrix = pose.matrix
    linear_part = matrix[:, :2].T / (pose.size**2 * cell_size)
    translation = -linear_part @ matrix[:, 2] - corner / cell_size
    image_to_cells = np.column_stack([linear_part, translation])
    points, starts = np.empty_like(fragments.points), np.empty(len(fragments.points) + 2, np.int64)
    count = _clip_fragments(fragments.points, fragments.starts, image_to_cells, *shape, points, starts)
    return Fragments(points[: starts[count]].copy(), starts[: count + 1].copy())


@kernel
def _clip_fragments(
    points: Array, starts: Array, matrix: Array, rows: int, columns: int, out_points: Array, out_starts: Array
) -> int:
    """Write the runs of two or more transformed points inside the grid, and return their number."""
    count, end = 0, 0
    out_starts[0] = 0
    for fragment in range(len(starts) - 1):
        for i in range(starts[fragment], starts[fragment + 1]):
            row = matrix[0, 0] * points[i, 0] + matrix[0, 1] * points[i, 1] + matrix[0, 2]
            column = matrix[1, 0] * points[i, 0] + matrix[1, 1] * points[i, 1] + matrix[1, 2]
            # The stored coordinates are tested, since rounding can move a point onto the grid's far edge.
            is_inside = 0 <= np.float32(row) < rows and 0 <= np.float32(column) < columns
            if is_inside:
                out_points[end, 0], out_points[end, 1], out_points[end, 2] = row, column, points[i, 2]
                end += 1
            if not is_inside or i + 1 == starts[fragment + 1]:
                if end - out_starts[count] < 2:
                    end = out_starts[count]
                else:
                    count += 1
                    out_starts[count] = end
    return count
