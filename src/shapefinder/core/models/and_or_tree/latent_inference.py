"""Inference within one window (section 2.3), and the feature vector of its result (equation 9).

Section and equation numbers refer to Lin, Wang, Yang and Lai (2012). A span is the pair of indices of a
contour's first and last point; it may run backwards, and its indices are equal for an empty block.
"""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.contours.descriptor import (
    DESCRIPTOR_SIZE,
    SAMPLE_COUNT,
    compute_descriptor,
    sample_evenly,
)
from shapefinder.core.models.and_or_tree.structure import (
    CONSTANT_OFFSET,
    DEFORMATION_OFFSET,
    DENSE_OFFSET,
    GEOMETRY_OFFSET,
    TreeStructure,
)
from shapefinder.core.models.and_or_tree.window_features import WindowFeatures
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

MIN_FRAGMENT_LENGTH = 1.5
"""The minimum length within a block, in cells. The descriptor cannot tell a short line from a long one."""
DEFORMATION_SCALE = 0.5
"""The factor from a block's displacement in cells to its deformation features."""
PRESENCE_FEATURE = 0.5
"""The geometry feature that every contour has, and an empty block lacks."""

# With dense cells, contours are evaluated only at this many placements: those whose cells score highest.
_DENSE_BEAM_WIDTH = 2

_KernelStructure = tuple[Array, tuple[int, int], float, float]
"""The anchors, the block shape, and the scales of the descriptor and of the geometry features."""


@dataclass(frozen=True, eq=False)
class LatentVariables:
    """The H of the paper.

    Attributes
    ----------
    leaves : (node_count,) ndarray of int
        Each or-node's selected leaf (V).
    corners : (node_count, 2) ndarray of int
        Each block's top left corner, in cells (P).
    spans : (node_count, 2) ndarray of int
        Each block's selected contour (C).
    """

    leaves: Array
    corners: Array
    spans: Array

    def get_contours(self, window: WindowFeatures) -> list[Array]:
        """Return each or-node's (n, 2) contour in the window's cells; n is 0 for an empty block."""
        points = window.fragments.points[:, :2].astype(float)
        return [
            points[min(first, last) : max(first, last) + (first != last)]
            for first, last in self.spans.tolist()
        ]


def infer_latent(
    structure: TreeStructure,
    leaf_weights: Array,
    root_weights: Array,
    window: WindowFeatures,
    beam_width: int | None = None,
) -> tuple[float, LatentVariables]:
    """Maximize each or-node's score, then add the root's verification score (equation 6).

    Parameters
    ----------
    structure : TreeStructure
    leaf_weights, root_weights : ndarray
        As in `AndOrTree`.
    window : WindowFeatures
    beam_width : int, optional
        The number of placements of each block at which contours are evaluated. By default it is all of
        them without dense cells, and two with them.

    Returns
    -------
    score : float
    latent : LatentVariables
    """
    node_count = len(structure.anchors)
    latent = LatentVariables(
        np.empty(node_count, np.int64),
        np.empty((node_count, 2), np.int64),
        np.empty((node_count, 2), np.int64),
    )
    beam_width = beam_width or (_DENSE_BEAM_WIDTH if structure.dense_cells else structure.placement_count)
    score = _maximize_or_nodes(
        (window.cells, window.fragments.points, window.fragments.starts),
        _pack_structure(structure),
        structure.leaf_mask,
        leaf_weights,
        structure.max_displacement,
        beam_width,
        (latent.leaves, latent.corners, latent.spans),
    )
    return score + float(root_weights @ compute_root_features(structure, window, latent)), latent


def select_longest_contours(structure: TreeStructure, window: WindowFeatures) -> LatentVariables:
    """Return initial latent variables: each block at its anchor, with its longest contour (section 3.3)."""
    node_count = len(structure.anchors)
    corners, spans = np.round(structure.anchors).astype(np.int64), np.zeros((node_count, 2), np.int64)
    points, starts, grid_shape = window.fragments.points, window.fragments.starts, window.cells.shape[:2]
    buffer = np.empty((len(starts), 2), np.int64)
    for node, (top, left) in enumerate(corners.tolist()):
        if count := _clip_to_block(points, starts, top, left, structure.block_shape, grid_shape, buffer):
            spans[node] = buffer[abs(buffer[:count, 1] - buffer[:count, 0]).argmax()]
    return LatentVariables(np.zeros(node_count, np.int64), corners, spans)


def compute_feature_vector(
    structure: TreeStructure, window: WindowFeatures, latent: LatentVariables
) -> Array:
    """Return the feature vector of a window for fixed latent variables (equation 9).

    Parameters
    ----------
    structure : TreeStructure
    window : WindowFeatures
    latent : LatentVariables

    Returns
    -------
    (node_count * structure.leaf_size + structure.root_size,) ndarray of float32
        The selected leaves' features in or-node order, then the root's.
    """
    leaf_features = np.zeros((len(structure.anchors), structure.leaf_size), np.float32)
    _write_leaf_features(
        window.cells,
        window.fragments.points,
        _pack_structure(structure),
        latent.corners,
        latent.spans,
        leaf_features,
    )
    return np.concatenate([leaf_features.ravel(), compute_root_features(structure, window, latent)])


def _pack_structure(structure: TreeStructure) -> _KernelStructure:
    return (
        structure.anchors,
        structure.block_shape,
        structure.contour_weight,
        float(structure.geometry_weight),
    )


def compute_root_features(structure: TreeStructure, window: WindowFeatures, latent: LatentVariables) -> Array:
    """Return the (structure.root_size,) features of the root for fixed latent variables."""
    values = np.zeros(structure.root_size, np.float32)
    if structure.root_verification:
        _write_descriptor(window.fragments.points, latent.spans, structure.contour_weight, values)
    values[DESCRIPTOR_SIZE:] = window.root_features
    return values


@kernel
def score_joint_descriptors(points: Array, spans: Array, scale: float, weights: Array) -> Array:
    """Equation 3: return the root's score of each window's contours, given as (n, node_count, 2) `spans`."""
    scores, descriptor = np.empty(len(spans), np.float32), np.empty(DESCRIPTOR_SIZE, np.float32)
    for window in range(len(spans)):
        descriptor[:] = 0
        _write_descriptor(points, spans[window], scale, descriptor)
        scores[window] = _dot(descriptor, 0, weights, 0, DESCRIPTOR_SIZE)
    return scores


@kernel
def _write_descriptor(points: Array, spans: Array, scale: float, out: Array) -> None:
    """Write the joint descriptor of the contours `spans`, times `scale`, to the start of `out`."""
    samples = np.empty((SAMPLE_COUNT, 2), np.float32)
    if scale > 0 and sample_evenly(points, spans, samples):
        compute_descriptor(samples, out)
        for i in range(DESCRIPTOR_SIZE):
            out[i] *= np.float32(scale)


@kernel
def _clip_to_block(
    points: Array,
    starts: Array,
    top: int,
    left: int,
    block_shape: tuple[int, int],
    grid_shape: tuple[int, int],
    out: Array,
) -> int:
    """Write the span of each fragment's longest run inside a block to `out`, and return their number.

    Each span runs anticlockwise about the centre of the grid.
    """
    count, bottom, right = 0, top + block_shape[0], left + block_shape[1]
    for fragment in range(len(starts) - 1):
        run_start, first, last = starts[fragment], 0, 0
        for i in range(starts[fragment], starts[fragment + 1]):
            if not (top <= points[i, 0] < bottom and left <= points[i, 1] < right):
                run_start = i + 1
            elif i - run_start > last - first:
                first, last = run_start, i
        length, swept_area = 0.0, 0.0
        for i in range(first, last):
            dy, dx = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
            length += np.sqrt(dy * dy + dx * dx)
            swept_area += (points[i, 0] - grid_shape[0] / 2) * dx - (points[i, 1] - grid_shape[1] / 2) * dy
        if length >= MIN_FRAGMENT_LENGTH:
            out[count, 0], out[count, 1] = (first, last) if swept_area >= 0 else (last, first)
            count += 1
    return count


@kernel
def _write_geometry_features(
    points: Array, span: Array, top: int, left: int, structure: _KernelStructure, out: Array
) -> None:
    """Write what the descriptor is invariant to: a contour's presence, length, strength and position."""
    _, block_shape, _, scale = structure
    first, last = min(span[0], span[1]), max(span[0], span[1])
    length, row_sum, column_sum, strength_sum = 0.0, 0.0, 0.0, 0.0
    for i in range(first, last):
        step = np.sqrt((points[i + 1, 0] - points[i, 0]) ** 2 + (points[i + 1, 1] - points[i, 1]) ** 2)
        length += step
        row_sum += step * (points[i, 0] + points[i + 1, 0])
        column_sum += step * (points[i, 1] + points[i + 1, 1])
        strength_sum += step * points[i, 2]
    # The centroid, from -1 to 1 across the block.
    y = (row_sum / length - 2 * top) / block_shape[0] - 1
    x = (column_sum / length - 2 * left) / block_shape[1] - 1
    relative_length = 2 * length / (block_shape[0] + block_shape[1])
    values = (PRESENCE_FEATURE, relative_length, strength_sum / length, y, x, y * y, x * x)
    for i in range(len(values)):
        out[GEOMETRY_OFFSET + i] = scale * values[i]


@kernel
def _write_deformation_features(top: int, left: int, anchor: Array, out: Array) -> None:
    """Write the negated deformation of equation 2, and the leaf's constant feature."""
    dy, dx = (top - anchor[0]) * DEFORMATION_SCALE, (left - anchor[1]) * DEFORMATION_SCALE
    out[DEFORMATION_OFFSET], out[DEFORMATION_OFFSET + 1] = -dy, -dx
    out[DEFORMATION_OFFSET + 2], out[DEFORMATION_OFFSET + 3] = -dy * dy, -dx * dx
    out[CONSTANT_OFFSET] = 1


@kernel
def _dot(first: Array, first_start: int, second: Array, second_start: int, count: int) -> np.float32:
    """Return the dot product of ranges of two flat arrays. Slicing would cost more than the products."""
    total = np.float32(0)
    for i in range(count):
        total += first[np.uint64(first_start + i)] * second[np.uint64(second_start + i)]
    return total


@kernel
def _write_leaf_features(
    cells: Array, points: Array, structure: _KernelStructure, corners: Array, spans: Array, out: Array
) -> None:
    """Write each or-node's feature vector to its row of `out`, which must be zero."""
    anchors, block_shape, contour_weight, _ = structure
    channel_count = cells.shape[2]
    for node in range(len(anchors)):
        top, left = corners[node, 0], corners[node, 1]
        if spans[node, 0] != spans[node, 1]:
            _write_descriptor(points, spans[node : node + 1], contour_weight, out[node])
            _write_geometry_features(points, spans[node], top, left, structure, out[node])
        _write_deformation_features(top, left, anchors[node], out[node])
        for y in range(block_shape[0]):
            for x in range(block_shape[1]):
                offset = DENSE_OFFSET + (y * block_shape[1] + x) * channel_count
                for channel in range(channel_count):
                    out[node, offset + channel] = cells[top + y, left + x, channel]


@kernel
def _maximize_or_nodes(
    window: tuple[Array, Array, Array],
    structure: _KernelStructure,
    leaf_mask: Array,
    weights: Array,
    max_displacement: int,
    beam_width: int,
    out_latent: tuple[Array, Array, Array],
) -> float:
    """Solve equations 4 and 5 for every or-node, and return the sum of their scores."""
    cells, points, starts = window
    anchors, block_shape, contour_weight, _ = structure
    leaves, corners, spans = out_latent
    rows, columns, channel_count = cells.shape
    flat_cells, flat_weights = cells.reshape(-1), weights.reshape(-1)
    row_size = block_shape[1] * channel_count
    _, max_leaves, leaf_size = weights.shape
    values = np.zeros(DENSE_OFFSET, np.float32)
    max_placements = (2 * max_displacement + 1) ** 2
    placements = np.empty((max_placements, 2), np.int64)
    placement_scores = np.empty((max_placements, max_leaves), np.float32)
    priorities = np.empty(max_placements, np.float32)
    block_spans = np.empty((len(starts), 2), np.int64)
    # Many placements clip a fragment to the same span, so its descriptor scores are cached.
    cached_spans = np.empty((len(starts) * beam_width, 2), np.int64)
    cached_scores = np.empty((len(cached_spans), max_leaves), np.float32)

    total = 0.0
    for node in range(len(anchors)):
        # Score the deformation and the dense cells of every placement.
        placement_count = 0
        anchor_row, anchor_column = int(anchors[node, 0] + 0.5), int(anchors[node, 1] + 0.5)
        max_top = min(anchor_row + max_displacement, rows - block_shape[0])
        max_left = min(anchor_column + max_displacement, columns - block_shape[1])
        for top in range(max(anchor_row - max_displacement, 0), max_top + 1):
            for left in range(max(anchor_column - max_displacement, 0), max_left + 1):
                _write_deformation_features(top, left, anchors[node], values)
                placements[placement_count, 0], placements[placement_count, 1] = top, left
                priorities[placement_count] = -np.inf
                for leaf in range(max_leaves):
                    if leaf_mask[node, leaf]:
                        leaf_start = (node * max_leaves + leaf) * leaf_size
                        score = _dot(
                            values,
                            DEFORMATION_OFFSET,
                            flat_weights,
                            leaf_start + DEFORMATION_OFFSET,
                            DENSE_OFFSET - DEFORMATION_OFFSET,
                        )
                        for y in range(block_shape[0]):
                            cell_start = ((top + y) * columns + left) * channel_count
                            weight_start = leaf_start + DENSE_OFFSET + y * row_size
                            score += _dot(flat_cells, cell_start, flat_weights, weight_start, row_size)
                        placement_scores[placement_count, leaf] = score
                        priorities[placement_count] = max(priorities[placement_count], score)
                placement_count += 1

        # Add each contour's score at the best `beam_width` placements.
        best_score, cached_count = -np.inf, 0
        leaves[node], corners[node, 0], corners[node, 1] = 0, anchor_row, anchor_column
        spans[node, 0] = spans[node, 1] = 0
        for _ in range(min(beam_width, placement_count)):
            placement = 0
            for other in range(placement_count):
                placement = other if priorities[other] > priorities[placement] else placement
            priorities[placement] = -np.inf
            top, left = placements[placement, 0], placements[placement, 1]
            span_count = _clip_to_block(points, starts, top, left, block_shape, (rows, columns), block_spans)
            # Index -1 is the empty block, whose contour score is 0.
            for span_index in range(-1, span_count):
                first, last, cache_index = 0, 0, 0
                if span_index >= 0:
                    first, last = block_spans[span_index, 0], block_spans[span_index, 1]
                    while cache_index < cached_count and (
                        cached_spans[cache_index, 0] != first or cached_spans[cache_index, 1] != last
                    ):
                        cache_index += 1
                    if cache_index == cached_count:
                        cached_spans[cache_index, 0], cached_spans[cache_index, 1] = first, last
                        cached_count += 1
                        _write_descriptor(
                            points, block_spans[span_index : span_index + 1], contour_weight, values
                        )
                        for leaf in range(max_leaves):
                            cached_scores[cache_index, leaf] = _dot(
                                values,
                                0,
                                flat_weights,
                                (node * max_leaves + leaf) * leaf_size,
                                DESCRIPTOR_SIZE,
                            )
                    _write_geometry_features(points, block_spans[span_index], top, left, structure, values)
                for leaf in range(max_leaves):
                    if leaf_mask[node, leaf]:
                        score = placement_scores[placement, leaf]
                        if span_index >= 0:
                            score += cached_scores[cache_index, leaf]
                            weight_start = (node * max_leaves + leaf) * leaf_size + GEOMETRY_OFFSET
                            score += _dot(
                                values,
                                GEOMETRY_OFFSET,
                                flat_weights,
                                weight_start,
                                DEFORMATION_OFFSET - GEOMETRY_OFFSET,
                            )
                        if score > best_score:
                            best_score, leaves[node] = score, leaf
                            corners[node, 0], corners[node, 1] = top, left
                            spans[node, 0], spans[node, 1] = first, last
        total += best_score
    return total
