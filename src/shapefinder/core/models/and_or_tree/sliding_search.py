"""The paper's search: a tree of contours alone scores the window at every cell, size and orientation."""

from itertools import product

import numpy as np
import scipy

from shapefinder.core.features.contours.descriptor import DESCRIPTOR_SIZE
from shapefinder.core.features.contours.orientation_cells import pool_orientations
from shapefinder.core.features.contours.pieces import cut_pieces
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.latent_inference import score_joint_descriptors
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import (
    BIAS_FEATURE,
    clip_fragments_to_cells,
    get_tree_fragments,
)
from shapefinder.core.models.proposal_filter import list_scale_indices
from shapefinder.core.models.windows import Orientations, SearchRange, Windows
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

# The root verifies a window if no other in a square of this many cells scores higher without the root.
_PEAK_NEIGHBOURHOOD = 3


def search_exhaustively(
    tree: AndOrTree,
    component_index: int,
    features: FeaturePyramid,
    search_range: SearchRange,
    pose_prior: PosePrior,
    scales_per_octave: int,
    orientations: Orientations | None = None,
) -> Windows:
    """Score every window whose centre lies in an image, and return the local maxima over position.

    Parameters
    ----------
    tree : AndOrTree
        Its structure must have `scores_pieces` set.
    component_index : int
        The tree's mixture component.
    features : FeaturePyramid
    search_range : SearchRange
    pose_prior : PosePrior
        Gives the angle penalty.
    scales_per_octave : int
    orientations : sequence of (float, bool), optional
        Replaces the orientations of `search_range`.

    Returns
    -------
    Windows
        With the scores of `tree.infer`, except that the root also pools the segments on a window's border.
    """
    grid, parts = tree.structure.grid, []
    scale_indices = list_scale_indices(grid, features, search_range, scales_per_octave)
    for scale_index, (angle, mirrored) in product(scale_indices, orientations or search_range.orientations):
        pose = Pose(0, 0, 2 ** (scale_index / scales_per_octave) / grid.cell_size, angle, mirrored)
        centres, scores = _search_positions(tree, features, pose)
        angle_penalty = tree.structure.angle_weight * pose_prior.compute_angle_penalty(np.array(angle))
        scores += tree.root_weights[-2:] @ [angle_penalty, BIAS_FEATURE]
        angles, mirror_states = np.array(angle), np.array(mirrored)
        parts.append(Windows.from_arrays(centres, pose.size, angles, mirror_states, component_index, scores))
    return Windows.concatenate(parts)


def _search_positions(tree: AndOrTree, features: FeaturePyramid, pose: Pose) -> tuple[Array, Array]:
    """Return the (n, 2) image positions of the local maxima at the size and orientation of `pose`.

    Their (n,) scores are returned too, without the root's angle penalty and bias.
    """
    structure, grid, bank = tree.structure, tree.structure.grid, tree.leaf_bank
    # One grid of cells in the template's frame holds every window whose centre lies in the image.
    image_box = -0.5, -0.5, features.pyramid.shape[0] - 0.5, features.pyramid.shape[1] - 0.5
    image_corners = pose.to_template(get_box_corners(image_box))
    half_window = np.array([grid.rows, grid.columns]) / 2 * grid.cell_size
    position_counts = (np.ptp(image_corners, axis=0) / grid.cell_size).astype(int) + 1
    first_centre = image_corners.mean(axis=0) - (position_counts - 1) / 2 * grid.cell_size
    shape = int(position_counts[0]) + grid.rows - 1, int(position_counts[1]) + grid.columns - 1
    fragments = clip_fragments_to_cells(
        get_tree_fragments(structure, features, pose.size),
        pose,
        first_centre - half_window,
        grid.cell_size,
        shape,
    )

    pieces = cut_pieces(fragments, shape, structure.block_shape, structure.min_piece_length)
    responses = bank.score_blocks(pieces, shape)
    scores = bank.score_windows(responses)
    if structure.pooled_contour_size:
        weights = tree.root_weights[DESCRIPTOR_SIZE:][: structure.pooled_contour_size]
        weights = structure.pooling_weight * weights.reshape(-1, grid.rows - 1, grid.columns - 1)
        _add_pooled_scores(pool_orientations(fragments, shape), weights, scores)

    # Windows without any contour form plateaus, which are no peaks.
    is_flat = scores == scipy.ndimage.minimum_filter(scores, _PEAK_NEIGHBOURHOOD)
    corners = np.argwhere((scores == scipy.ndimage.maximum_filter(scores, _PEAK_NEIGHBOURHOOD)) & ~is_flat)
    centres = first_centre + corners * grid.cell_size
    image_centres = pose.to_image(centres)
    is_inside = ((image_centres >= image_box[:2]) & (image_centres <= image_box[2:])).all(axis=1)
    corners, centres = corners[is_inside], centres[is_inside]
    peak_scores = scores[tuple(corners.T)].astype(float)
    if structure.root_verification:
        _, latent = bank.infer_latent(responses, corners)
        peak_scores += score_joint_descriptors(
            fragments.points, latent.spans, structure.contour_weight, tree.root_weights
        )
    return pose.to_image(centres - [grid.row, grid.column]), peak_scores


@kernel
def _add_pooled_scores(pooled: Array, weights: Array, scores: Array) -> None:
    """Add the correlation of `pooled` with `weights` to `scores`."""
    rows, columns = scores.shape
    stride = pooled.shape[2]
    flat_pooled = pooled.reshape(len(pooled), -1)
    sums = np.zeros((rows - 1) * stride + columns, np.float32)
    for orientation in range(len(weights)):
        for y in range(weights.shape[1]):
            for x in range(weights.shape[2]):
                shifted, weight = flat_pooled[orientation, y * stride + x :], weights[orientation, y, x]
                for i in range(len(sums)):
                    sums[i] += weight * shifted[i]
    for row in range(rows):
        for column in range(columns):
            scores[row, column] += sums[row * stride + column]
