"""Edge linking: thin the ridges of a boundary map, then trace them into contour fragments."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

# The hysteresis thresholds: a fragment starts above the first and continues down to the second.
_SEED_STRENGTH = 0.35
_MIN_STRENGTH = 0.2
_MIN_FRAGMENT_PIXELS = 8
# A fragment ends where its next step would deviate from its heading by more than about 70 degrees.
_MIN_COSINE = 0.35
# The heading is the displacement over this many previous steps.
_HEADING_STEPS = 4
# Large enough that a gap of one pixel is bridged only if no adjacent pixel qualifies.
_GAP_PENALTY = 2
_SLOPE_WEIGHT = 0.5
_NO_CANDIDATE_SCORE = -9.0


@dataclass(frozen=True, eq=False)
class Fragments:
    """Contour fragments, stored consecutively.

    Attributes
    ----------
    points : (n, 3) ndarray of float32
        Each point's row, column and boundary strength.
    starts : (fragment_count + 1,) ndarray of int
        Fragment i is ``points[starts[i] : starts[i + 1]]``.
    """

    points: Array
    starts: Array


def thin_ridges(strength: Array) -> Array:
    """Smooth a boundary map and suppress the pixels that are not maxima across their ridge.

    Parameters
    ----------
    strength : (rows, columns) ndarray
        Boundary probabilities.

    Returns
    -------
    (rows, columns, 3) ndarray of float32
        On a ridge, its strength and its subpixel row and column offsets; elsewhere zeros.
    """
    smoothed = strength.astype(np.float32)
    for view in smoothed, smoothed.T:
        view[1:-1] = 0.25 * (view[:-2] + view[2:]) + 0.5 * view[1:-1]
    ridges = np.zeros((*smoothed.shape, 3), np.float32)
    _find_ridge_maxima(smoothed, ridges)
    return ridges


def link_fragments(strength: Array) -> Fragments:
    """Extract the contour fragments of a boundary map.

    Parameters
    ----------
    strength : (rows, columns) ndarray
        Boundary probabilities.

    Returns
    -------
    Fragments
        In the map's pixel coordinates, strongest seed first, with a point at every second pixel.
    """
    ridges = thin_ridges(strength)
    ridge_strengths = ridges[..., 0].ravel()
    seeds = np.flatnonzero(ridge_strengths > _SEED_STRENGTH)
    # With 8-bit keys, the stable sort is a radix sort.
    seeds = seeds[np.argsort((255 - 255 * ridge_strengths[seeds]).astype(np.uint8), kind="stable")]
    capacity = np.count_nonzero(ridge_strengths) + 1
    points, starts = np.empty((capacity, 3), np.float32), np.zeros(capacity, np.int64)
    fragment_count = _trace_ridges(ridges, ridges[..., 0] == 0, seeds, points, starts)
    return Fragments(points[: starts[fragment_count]].copy(), starts[: fragment_count + 1].copy())


@kernel
def _find_ridge_maxima(strength: Array, ridges: Array) -> None:
    """Keep the pixels that are maxima in whichever of four directions has the largest curvature."""
    for row in range(1, strength.shape[0] - 1):
        for column in range(1, strength.shape[1] - 1):
            centre = strength[row, column]
            if centre < _MIN_STRENGTH:
                continue
            max_response, dy, dx = 0.0, 0, 0
            for y, x in ((0, 1), (1, 0), (1, 1), (1, -1)):
                forward, backward = strength[row + y, column + x], strength[row - y, column - x]
                # The flank of a ridge has no curvature, so there the slope determines the direction.
                curvature, slope = 2 * centre - forward - backward, abs(forward - backward)
                response = (curvature + _SLOPE_WEIGHT * slope) / (y * y + x * x)
                if response > max_response:
                    max_response, dy, dx = response, y, x
            before, after = strength[row - dy, column - dx], strength[row + dy, column + dx]
            if centre > before and centre >= after:
                peak_offset = 0.5 * (after - before) / (2 * centre - before - after)
                ridges[row, column, 0] = centre
                ridges[row, column, 1], ridges[row, column, 2] = peak_offset * dy, peak_offset * dx


@kernel
def _trace_ridges(ridges: Array, visited: Array, seeds: Array, points: Array, starts: Array) -> int:
    """Trace both directions from each seed, fill `points` and `starts`, and return the fragment count.

    Each step goes to the unvisited ridge pixel with the best sum of alignment and strength. `visited` must
    be true for the pixels that are not on a ridge.
    """
    rows, columns, _ = ridges.shape
    middle = len(points)
    chain = np.empty((2 * middle + 1, 2), np.int64)
    fragment_count = 0
    for seed in seeds:
        if visited[seed // columns, seed % columns]:
            continue
        chain[middle, 0], chain[middle, 1] = seed // columns, seed % columns
        first, last = middle, middle
        for step in (1, -1):
            i = middle
            while True:
                row, column = chain[i, 0], chain[i, 1]
                visited[row, column] = True
                earlier = max(i - _HEADING_STEPS, first) if step == 1 else min(i + _HEADING_STEPS, last)
                heading_y, heading_x = row - chain[earlier, 0], column - chain[earlier, 1]
                best_score, best_y, best_x = _NO_CANDIDATE_SCORE, 0, 0
                for y in range(max(row - 2, 0), min(row + 3, rows)):
                    for x in range(max(column - 2, 0), min(column + 3, columns)):
                        if visited[np.uint64(y), np.uint64(x)]:
                            continue
                        dy, dx = y - row, x - column
                        norms = np.sqrt((dy * dy + dx * dx) * (heading_y * heading_y + heading_x * heading_x))
                        cosine = (dy * heading_y + dx * heading_x) / norms if norms else 1.0
                        score = cosine + ridges[y, x, 0] - _GAP_PENALTY * (max(abs(dy), abs(dx)) - 1)
                        if cosine > _MIN_COSINE and score > best_score:
                            best_score, best_y, best_x = score, y, x
                if best_score == _NO_CANDIDATE_SCORE:
                    break
                # The two pixels adjacent to a diagonal step belong to the same ridge.
                if abs(best_y - row) == 1 and abs(best_x - column) == 1:
                    visited[row, best_x] = visited[best_y, column] = True
                i += step
                chain[i, 0], chain[i, 1] = best_y, best_x
                first, last = min(first, i), max(last, i)
        if last + 1 - first >= _MIN_FRAGMENT_PIXELS:
            end = starts[fragment_count]
            for i in range(first, last + 1, 2):
                row, column = chain[i, 0], chain[i, 1]
                points[end, 0], points[end, 1] = row + ridges[row, column, 1], column + ridges[row, column, 2]
                points[end, 2] = ridges[row, column, 0]
                end += 1
            fragment_count += 1
            starts[fragment_count] = end
    return fragment_count
