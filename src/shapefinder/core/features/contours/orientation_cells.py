"""Histograms of the orientations of contour fragments, in a grid of cells."""

import numpy as np

from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.pooling import compute_orientation
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

ORIENTATION_BIN_COUNT = 8
"""The number of bins over 180 degrees."""


def pool_orientations(fragments: Fragments, grid_shape: tuple[int, int]) -> Array:
    """Sum the fragments' length times strength by orientation, over every square of 2 x 2 cells.

    Parameters
    ----------
    fragments : Fragments
        In cells. All points are inside the grid.
    grid_shape : (int, int)

    Returns
    -------
    (ORIENTATION_BIN_COUNT, rows - 1, columns - 1) ndarray of float32
        The square root of each sum, so that clutter counts for less than a first contour.
    """
    cells = np.zeros((ORIENTATION_BIN_COUNT, *grid_shape), np.float32)
    _accumulate_segments(fragments.points, fragments.starts, cells)
    row_sums = cells[:, :-1] + cells[:, 1:]
    return np.sqrt(row_sums[..., :-1] + row_sums[..., 1:])


@kernel
def _accumulate_segments(points: Array, starts: Array, cells: Array) -> None:
    """Add each segment to the cell of its midpoint, shared linearly between the two nearest bins."""
    bin_count = len(cells)
    for fragment in range(len(starts) - 1):
        for i in range(starts[fragment], starts[fragment + 1] - 1):
            dy, dx = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
            weight = np.sqrt(dy * dy + dx * dx) * points[i, 2]
            row, column = int(points[i, 0] + dy / 2), int(points[i, 1] + dx / 2)
            position = compute_orientation(dy, dx) * 2 * bin_count
            lower_bin = int(position)
            cells[lower_bin % bin_count, row, column] += weight * (lower_bin + 1 - position)
            cells[(lower_bin + 1) % bin_count, row, column] += weight * (position - lower_bin)
