"""Finding all rows of ticks in an image."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.inference.rulers.periodicity import find_periodic_tiles
from shapefinder.core.inference.rulers.tick_tracing import TickRow, trace_tick_row
from shapefinder.core.runtime.arrays import Array

_MAX_TRACE_COUNT = 48
# Relative to the period: the difference of equivalent steps, and the radii of what a trace has covered.
_MAX_STEP_DIFFERENCE = 0.3
_TRACED_RADIUS = 3.0
# After each trace, tiles of the same period and direction lose priority, so that a textured
# background cannot use up `_MAX_TRACE_COUNT`.
_PRIORITY_DECAY = 0.8
_MARKED_RADIUS = 8.0
_MARKED_PRIORITY = 5.0


def find_tick_rows(
    pyramid: Pyramid, levels: Sequence[PyramidLevel], is_dark: bool, marks: Array | None = None
) -> list[TickRow]:
    """Trace tick rows from the most periodic tiles.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    levels : sequence of PyramidLevel
        The levels of `pyramid` to search, each of which covers about an octave of periods.
    is_dark : bool
        Whether the ticks are darker than their background.
    marks : (2, 2) ndarray, optional
        The ends of a line along which tiles are traced first.

    Returns
    -------
    list of TickRow
        One ruler may give several rows, such as that of all ticks and that of the long ones.
    """
    tiles = [find_periodic_tiles(level) for level in levels]
    if not tiles:
        return []
    centres = np.concatenate([level_tiles.centres for level_tiles in tiles])
    steps = np.concatenate([level_tiles.steps for level_tiles in tiles])
    priorities = np.concatenate([level_tiles.scores for level_tiles in tiles])
    if marks is not None:
        distances = np.linalg.norm(centres[:, None] - np.linspace(marks[0], marks[1], 33), axis=2).min(axis=1)
        priorities[distances < _MARKED_RADIUS * np.hypot(*steps.T)] *= _MARKED_PRIORITY
    rows = []
    for _ in range(_MAX_TRACE_COUNT):
        if not priorities.any():
            break
        index = priorities.argmax()
        is_similar = _is_similar_step(steps, steps[index])
        is_near = np.hypot(*(centres - centres[index]).T) < _TRACED_RADIUS * np.hypot(*steps[index])
        priorities[is_similar] *= _PRIORITY_DECAY
        priorities[is_similar & is_near] = 0
        row = trace_tick_row(pyramid, centres[index], steps[index], is_dark)
        if row is None:
            continue
        rows.append(row)
        is_near = row.compute_distance(centres) < _TRACED_RADIUS * row.period
        # Thin ticks also have spectral peaks at multiples of their frequency.
        for harmonic in (1, 2, 3, 4):
            is_harmonic = _is_similar_step(steps, row.normal * row.period / harmonic)
            priorities[is_near & is_harmonic] *= 0 if harmonic == 1 else 0.5
    return rows


def _is_similar_step(steps: Array, step: Array) -> Array:
    """Return which of the (n, 2) `steps` approximate `step` or its opposite."""
    differences = np.minimum(np.hypot(*(steps - step).T), np.hypot(*(steps + step).T))
    is_similar: Array = differences < _MAX_STEP_DIFFERENCE * np.hypot(*step)
    return is_similar
