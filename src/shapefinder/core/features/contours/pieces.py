"""The pieces into which a block cuts contour fragments, at every position of the block in a grid of cells.

Most positions cut a fragment at the same points as another does, so each distinct piece is described once.
"""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.contours.descriptor import (
    DESCRIPTOR_SIZE,
    SAMPLE_COUNT,
    compute_descriptor,
    sample_evenly,
)
from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

DESCRIPTOR_DENOMINATOR = (SAMPLE_COUNT - 1) * (SAMPLE_COUNT - 2) // 2
"""The number of triangles at a sample point. Every descriptor value is a multiple of its reciprocal."""


@dataclass(frozen=True, eq=False)
class BlockPieces:
    """The distinct pieces of some fragments, and the block positions at which each occurs.

    A piece is a maximal run of a fragment's points inside a block.

    Attributes
    ----------
    spans : (piece_count, 2) ndarray of int
        The indices of each piece's first and last point, in ascending order.
    descriptors : (piece_count, DESCRIPTOR_SIZE) ndarray of uint8
        Times `DESCRIPTOR_DENOMINATOR`, which loses nothing.
    statistics : (piece_count, 4) ndarray of float32
        Each piece's length in cells, mean strength, and the row and column of its centroid.
    occurrences : (occurrence_count, 3) ndarray of int32
        Rows of a block's top, its left, and the index of a piece in it.
    """

    spans: Array
    descriptors: Array
    statistics: Array
    occurrences: Array


def cut_pieces(
    fragments: Fragments, grid_shape: tuple[int, int], block_shape: tuple[int, int], min_length: float
) -> BlockPieces:
    """Cut fragments with a block at every position in a grid, and describe the distinct pieces.

    Parameters
    ----------
    fragments : Fragments
        In cells. All points are inside the grid.
    grid_shape, block_shape : (int, int)
        In cells.
    min_length : float
        Shorter pieces are omitted. In cells, and positive.

    Returns
    -------
    BlockPieces
    """
    points = fragments.points
    # A run starts at a fragment's first point or where the fragment enters a cell, and each such point
    # starts at most one run in each block that contains it.
    cells = points[:, :2].astype(np.int32)
    max_start_count = len(fragments.starts) + np.count_nonzero((cells[1:] != cells[:-1]).any(axis=1))
    capacity = max_start_count * block_shape[0] * block_shape[1]
    spans, occurrences = np.empty((capacity, 2), np.int64), np.empty((capacity, 3), np.int32)
    moments = _accumulate_moments(points)
    piece_count, occurrence_count = _find_runs(
        cells, fragments.starts, moments[:, 0].copy(), grid_shape, block_shape, min_length, spans, occurrences
    )
    spans = spans[:piece_count].copy()
    statistics = (moments[spans[:, 1]] - moments[spans[:, 0]]).astype(np.float32)
    statistics[:, 1:] /= statistics[:, :1]
    descriptors = np.empty((piece_count, DESCRIPTOR_SIZE), np.uint8)
    _describe_pieces(points, spans, descriptors)
    return BlockPieces(spans, descriptors, statistics, occurrences[:occurrence_count].copy())


@kernel
def _accumulate_moments(points: Array) -> Array:
    """Return the (n, 4) integrals of 1, the strength, the row and the column along `points`, up to each."""
    moments = np.zeros((len(points), 4))
    for i in range(len(points) - 1):
        dy, dx = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
        length = np.float64(np.sqrt(dy * dy + dx * dx))
        moments[i + 1, 0] = moments[i, 0] + length
        moments[i + 1, 1] = moments[i, 1] + length * points[i, 2]
        moments[i + 1, 2] = moments[i, 2] + length * (points[i, 0] + dy / 2)
        moments[i + 1, 3] = moments[i, 3] + length * (points[i, 1] + dx / 2)
    return moments


@kernel
def _find_runs(
    cells: Array,
    starts: Array,
    arc_lengths: Array,
    grid_shape: tuple[int, int],
    block_shape: tuple[int, int],
    min_length: float,
    out_spans: Array,
    out_occurrences: Array,
) -> tuple[int, int]:
    """Write the distinct runs and their occurrences, and return the number of each."""
    height, width = block_shape
    # For each point, the next one that lies in another cell, so that a run is followed cell by cell.
    next_cell_starts = np.empty(len(cells), np.int64)
    # For each point, the latest piece that ends there.
    latest_pieces = np.full(len(cells), -1)
    piece_count = occurrence_count = 0
    for fragment in range(len(starts) - 1):
        start, stop = starts[fragment], starts[fragment + 1]
        next_cell_starts[stop - 1] = stop
        for i in range(stop - 2, start - 1, -1):
            is_same_cell = cells[i, 0] == cells[i + 1, 0] and cells[i, 1] == cells[i + 1, 1]
            next_cell_starts[i] = next_cell_starts[i + 1] if is_same_cell else i + 1
        first = start
        while first < stop and arc_lengths[stop - 1] - arc_lengths[first] >= min_length:
            row, column = cells[first, 0], cells[first, 1]
            for top in range(max(row - height + 1, 0), min(row, grid_shape[0] - height) + 1):
                for left in range(max(column - width + 1, 0), min(column, grid_shape[1] - width) + 1):
                    if (
                        first > start
                        and 0 <= cells[first - 1, 0] - top < height
                        and 0 <= cells[first - 1, 1] - left < width
                    ):
                        continue
                    end = next_cell_starts[first]
                    while (
                        end < stop and 0 <= cells[end, 0] - top < height and 0 <= cells[end, 1] - left < width
                    ):
                        end = next_cell_starts[end]
                    last = end - 1
                    if arc_lengths[last] - arc_lengths[first] < min_length:
                        continue
                    if latest_pieces[last] < 0 or out_spans[latest_pieces[last], 0] != first:
                        latest_pieces[last] = piece_count
                        out_spans[piece_count, 0], out_spans[piece_count, 1] = first, last
                        piece_count += 1
                    out_occurrences[occurrence_count, 0], out_occurrences[occurrence_count, 1] = top, left
                    out_occurrences[occurrence_count, 2] = latest_pieces[last]
                    occurrence_count += 1
            first = next_cell_starts[first]
    return piece_count, occurrence_count


@kernel
def _describe_pieces(points: Array, spans: Array, out: Array) -> None:
    samples, descriptor = np.empty((SAMPLE_COUNT, 2), np.float32), np.empty(DESCRIPTOR_SIZE, np.float32)
    for piece in range(len(spans)):
        sample_evenly(points, spans[piece : piece + 1], samples)
        compute_descriptor(samples, descriptor)
        for i in range(DESCRIPTOR_SIZE):
            out[piece, i] = np.int32(descriptor[i] * np.float32(DESCRIPTOR_DENOMINATOR) + np.float32(0.5))
