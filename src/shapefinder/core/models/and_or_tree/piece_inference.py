"""Inference for a tree of contours alone, in all windows of a grid of cells at once (section 2.3).

Every leaf scores every piece in one matrix product. The windows share those scores, so that a window costs
little more than its blocks' displacements. Equation numbers refer to Lin, Wang, Yang and Lai (2012).
"""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.contours.descriptor import BINS_PER_SAMPLE, DESCRIPTOR_SIZE, SAMPLE_COUNT
from shapefinder.core.features.contours.pieces import DESCRIPTOR_DENOMINATOR, BlockPieces
from shapefinder.core.models.and_or_tree.latent_inference import (
    DEFORMATION_SCALE,
    PRESENCE_FEATURE,
    LatentVariables,
)
from shapefinder.core.models.and_or_tree.structure import (
    CONSTANT_OFFSET,
    DEFORMATION_OFFSET,
    GEOMETRY_OFFSET,
    TreeStructure,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

# The number of descriptors that are converted to floats at once, so that they stay in the processor's cache.
_PIECES_PER_PRODUCT = 256
_POSITION_OFFSET = GEOMETRY_OFFSET + 3
_NO_PIECE = -1


@dataclass(frozen=True, eq=False)
class LeafResponses:
    """The result of equation 4 for every leaf, at every position of its block.

    Attributes
    ----------
    scores : (leaf_count, rows, columns) ndarray of float32
        Indexed by the block's top left corner. An empty block scores 0.
    choices : (leaf_count, rows, columns) ndarray of int32
        The index in `spans` of the piece with that score, or -1 for the empty block.
    spans : (2 * piece_count, 2) ndarray of int
        Each piece forwards, then backwards.
    """

    scores: Array
    choices: Array
    spans: Array


@dataclass(frozen=True, eq=False)
class LeafBank:
    """The weights of a tree's leaves, arranged to be applied together.

    Attributes
    ----------
    structure : TreeStructure
    descriptor_weights : (DESCRIPTOR_SIZE, 2 * leaf_count) ndarray of float32
        For a piece that runs forwards, then backwards.
    statistic_weights : (3, leaf_count) ndarray of float32
        For a piece's presence, its length in cells and its strength.
    position_weights : (leaf_count, 4) ndarray of float32
        For its position (y, x, y², x²) in the block.
    placements : (placement_count, 5) ndarray of int
        Each leaf at each position that its block may take in a window: rows of the leaf's index in this
        bank, its or-node, its index at that or-node, and the block's top and left. Sorted by or-node.
    placement_scores : (placement_count,) ndarray of float32
        The leaf's constant, minus the deformation cost of equation 2.
    """

    structure: TreeStructure
    descriptor_weights: Array
    statistic_weights: Array
    position_weights: Array
    placements: Array
    placement_scores: Array

    @classmethod
    def from_weights(cls, structure: TreeStructure, leaf_weights: Array) -> "LeafBank":
        """Arrange the (node_count, max_leaves, leaf_size) weights of the leaves that exist."""
        weights, (nodes, leaves) = leaf_weights[structure.leaf_mask], np.nonzero(structure.leaf_mask)
        # Reversing a piece reverses the order of its sample points, and changes no point's histograms.
        forwards = weights[:, :DESCRIPTOR_SIZE].reshape(-1, SAMPLE_COUNT, BINS_PER_SAMPLE)
        both = np.concatenate([forwards, forwards[:, ::-1]]).reshape(-1, DESCRIPTOR_SIZE)
        statistic_scales = np.array([PRESENCE_FEATURE, 2 / sum(structure.block_shape), 1], np.float32)
        statistic_weights = weights[:, GEOMETRY_OFFSET:_POSITION_OFFSET] * statistic_scales

        width = 2 * structure.max_displacement + 1
        displacements = np.indices((width, width)).reshape(2, -1).T - structure.max_displacement
        corners = (structure.anchors[nodes, None] + 0.5).astype(int) + displacements
        max_corner = np.subtract((structure.grid.rows, structure.grid.columns), structure.block_shape)
        indices, displacement_indices = np.nonzero(((corners >= 0) & (corners <= max_corner)).all(axis=2))
        corners = corners[indices, displacement_indices]
        offsets = (corners - structure.anchors[nodes[indices]]) * DEFORMATION_SCALE
        costs = weights[indices, DEFORMATION_OFFSET:CONSTANT_OFFSET] * np.hstack([offsets, offsets**2])
        return cls(
            structure,
            np.ascontiguousarray(both.T * np.float32(structure.contour_weight / DESCRIPTOR_DENOMINATOR)),
            structure.geometry_weight * statistic_weights.T,
            structure.geometry_weight * weights[:, _POSITION_OFFSET:DEFORMATION_OFFSET],
            np.column_stack([indices, nodes[indices], leaves[indices], corners]),
            (weights[indices, CONSTANT_OFFSET] - costs.sum(axis=1)).astype(np.float32),
        )

    def score_blocks(self, pieces: BlockPieces, grid_shape: tuple[int, int]) -> LeafResponses:
        """Equation 4: select each leaf's best piece, and its direction, at each position of a block.

        Parameters
        ----------
        pieces : BlockPieces
        grid_shape : (int, int)
            The grid in which `pieces` were cut.
        """
        leaf_count, (height, width) = len(self.position_weights), self.structure.block_shape
        piece_scores = np.empty((len(pieces.spans), 2 * leaf_count), np.float32)
        for start in range(0, len(piece_scores), _PIECES_PER_PRODUCT):
            batch = slice(start, start + _PIECES_PER_PRODUCT)
            piece_scores[batch] = pieces.descriptors[batch].astype(np.float32) @ self.descriptor_weights
        statistic_scores = self.statistic_weights[0] + pieces.statistics[:, :2] @ self.statistic_weights[1:]
        piece_scores = piece_scores.reshape(-1, 2, leaf_count) + statistic_scores[:, None]

        shape = leaf_count, grid_shape[0] - height + 1, grid_shape[1] - width + 1
        scores, choices = np.zeros(shape, np.float32), np.full(shape, _NO_PIECE, np.int32)
        _select_pieces(
            piece_scores,
            pieces.statistics,
            pieces.occurrences,
            self.position_weights,
            self.structure.block_shape,
            scores,
            choices,
        )
        return LeafResponses(scores, choices, np.hstack([pieces.spans, pieces.spans[:, ::-1]]).reshape(-1, 2))

    def score_windows(self, responses: LeafResponses) -> Array:
        """Equation 5: return the sum of the or-nodes' scores in each window, by its top left cell."""
        grid, (height, width) = self.structure.grid, self.structure.block_shape
        _, rows, columns = responses.scores.shape
        totals = np.zeros((rows + height - grid.rows, columns + width - grid.columns), np.float32)
        _sum_or_nodes(responses.scores, self.placements, self.placement_scores, totals)
        return totals

    def infer_latent(self, responses: LeafResponses, window_corners: Array) -> tuple[Array, LatentVariables]:
        """Return the sums of the or-nodes' scores in some windows, and the latent variables that attain them.

        Parameters
        ----------
        responses : LeafResponses
        window_corners : (window_count, 2) ndarray of int
            Each window's top left cell.

        Returns
        -------
        scores : (window_count,) ndarray
        latent : LatentVariables
            Each of its arrays has a leading axis of `window_count`.
        """
        shape = len(window_corners), len(self.structure.anchors)
        scores, selected = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int64)
        _select_placements(
            responses.scores, self.placements, self.placement_scores, window_corners, scores, selected
        )
        placements = self.placements[selected]
        tops, lefts = (placements[..., 3:] + window_corners[:, None]).transpose(2, 0, 1)
        # The last row is the span of the empty block, whose index is -1.
        spans = np.concatenate([responses.spans, [[0, 0]]])[
            responses.choices[placements[..., 0], tops, lefts]
        ]
        return scores.sum(axis=1), LatentVariables(
            placements[..., 2].copy(), placements[..., 3:].copy(), np.ascontiguousarray(spans)
        )


@kernel
def _select_pieces(
    piece_scores: Array,
    statistics: Array,
    occurrences: Array,
    position_weights: Array,
    block_shape: tuple[int, int],
    scores: Array,
    choices: Array,
) -> None:
    """Raise `scores` to that of each piece in each block, and record the best in `choices`."""
    for occurrence in range(len(occurrences)):
        top, left = np.uint64(occurrences[occurrence, 0]), np.uint64(occurrences[occurrence, 1])
        piece = np.uint64(occurrences[occurrence, 2])
        y = np.float32(2 * (statistics[piece, 2] - top) / block_shape[0] - 1)
        x = np.float32(2 * (statistics[piece, 3] - left) / block_shape[1] - 1)
        for leaf in range(len(scores)):
            forwards, backwards = piece_scores[piece, 0, leaf], piece_scores[piece, 1, leaf]
            score = max(forwards, backwards) + y * (position_weights[leaf, 0] + y * position_weights[leaf, 2])
            score += x * (position_weights[leaf, 1] + x * position_weights[leaf, 3])
            if score > scores[leaf, top, left]:
                scores[leaf, top, left] = score
                choices[leaf, top, left] = 2 * occurrences[occurrence, 2] + (backwards > forwards)


@kernel
def _sum_or_nodes(scores: Array, placements: Array, placement_scores: Array, totals: Array) -> None:
    """Add each or-node's maximum over its leaves and placements to `totals`."""
    rows, columns = totals.shape
    stride = scores.shape[2]
    flat_scores = scores.reshape(len(scores), -1)
    # Flat, with the stride of `scores`, so that a placement is one long vectorised loop.
    maxima = np.full((rows - 1) * stride + columns, -np.inf, np.float32)
    for index in range(len(placements)):
        shifted = flat_scores[placements[index, 0], placements[index, 3] * stride + placements[index, 4] :]
        placement_score = placement_scores[index]
        for i in range(len(maxima)):
            maxima[i] = np.maximum(shifted[i] + placement_score, maxima[i])
        if index + 1 == len(placements) or placements[index + 1, 1] != placements[index, 1]:
            for row in range(rows):
                row_maxima, row_totals = maxima[row * stride :], totals[row]
                for column in range(columns):
                    row_totals[column] += row_maxima[column]
            maxima[:] = -np.inf


@kernel
def _select_placements(
    scores: Array,
    placements: Array,
    placement_scores: Array,
    window_corners: Array,
    out_scores: Array,
    out_selected: Array,
) -> None:
    """Write the score and the index of the best placement for each window and or-node."""
    for window in range(len(window_corners)):
        for index in range(len(placements)):
            top = np.uint64(window_corners[window, 0] + placements[index, 3])
            left = np.uint64(window_corners[window, 1] + placements[index, 4])
            score = scores[np.uint64(placements[index, 0]), top, left] + placement_scores[index]
            node = np.uint64(placements[index, 1])
            if score > out_scores[window, node]:
                out_scores[window, node], out_selected[window, node] = score, index
