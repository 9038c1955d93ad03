"""Anti-aliased rasterization of polygons."""

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

_SCANLINES_PER_ROW = 4


def compute_coverage(outline: Array, shape: tuple[int, int]) -> Array:
    """Compute the fraction of each pixel that is inside a polygon.

    Parameters
    ----------
    outline : (n, 2) ndarray
        In pixels, with pixel centres on integers.
    shape : (int, int)
        The rows and columns of the mask.

    Returns
    -------
    ndarray of float32
        From 0 to 1.
    """
    mask = np.empty(shape, np.float32)
    fill_coverage(np.ascontiguousarray(outline, np.float64), np.full(2, -0.5), np.ones(2), mask)
    return mask


@kernel
def fill_coverage(outline: Array, origin: Array, scale: Array, mask: Array) -> None:
    """Write a polygon's coverage to `mask`.

    Each crossing of an edge and a scanline changes the winding number, which is accumulated along the rows.

    Parameters
    ----------
    outline : (n, 2) ndarray of float64
    origin : (2,) ndarray
        The top left corner of the mask, in the coordinates of `outline`.
    scale : (2,) ndarray
        Mask pixels per unit of `outline`, along each axis.
    mask : (rows, columns) ndarray of float32
        The output.
    """
    rows, columns = mask.shape
    winding_deltas = np.zeros((rows, columns + 2), np.float32)
    # y is in scanlines and x in pixels. The iteration with i = -1 only initialises the first edge's start.
    start_y, start_x = 0.0, 0.0
    for i in range(-1, len(outline)):
        end_y = (outline[i, 0] - origin[0]) * scale[0] * _SCANLINES_PER_ROW - 0.5
        end_x = (outline[i, 1] - origin[1]) * scale[1]
        first_scanline = max(np.ceil(min(start_y, end_y)), 0)
        stop_scanline = min(np.ceil(max(start_y, end_y)), rows * _SCANLINES_PER_ROW)
        weight = (1 if end_y > start_y else -1) / _SCANLINES_PER_ROW
        for scanline in range(int(first_scanline), int(stop_scanline) if i >= 0 else 0):
            x = start_x + (end_x - start_x) * (scanline - start_y) / (end_y - start_y)
            x = min(x, columns) if x > 0 else 0.0
            winding_deltas[scanline // _SCANLINES_PER_ROW, int(x)] += weight * (1 - x + int(x))
            winding_deltas[scanline // _SCANLINES_PER_ROW, int(x) + 1] += weight * (x - int(x))
        start_y, start_x = end_y, end_x
    for row in range(rows):
        winding = np.float32(0)
        for column in range(columns):
            winding += winding_deltas[row, column]
            mask[row, column] = min(abs(winding), np.float32(1))
