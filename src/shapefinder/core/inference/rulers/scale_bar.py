"""A scale bar: learning it from marks on its ends, and recognising it in other images."""

import math
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.inference.rulers.bar_search import Bar, find_bars
from shapefinder.core.inference.rulers.labels import compute_label_difference
from shapefinder.core.inference.rulers.reading import DeclineReason, Measurement
from shapefinder.core.inference.rulers.sampling import rotate_quarter_turn, sample_patches
from shapefinder.core.runtime.arrays import Array

# The distance of a mark from the bar's end: in pixels plus in bar lengths, besides the thickness.
_MAX_MARK_ERROR = (3.0, 0.04)
# Thresholds as fractions of the way from the background's grey value to the bar's.
_THRESHOLD_FRACTIONS = (0.5, 0.8, 0.3)
# The marked bar is at least this thick in the pyramid level that is searched, in pixels of that level.
_MIN_LEVEL_THICKNESS = 6.0
_THICKNESS_TOLERANCE = (1.0, 0.2)
# Without a label, only the bar's appearance tells it from other straight objects.
_MAX_UNLABELLED_GREY_DIFFERENCE = 0.1


@dataclass(frozen=True, eq=False)
class ScaleBar:
    """The marked scale bar.

    Attributes
    ----------
    bar : Bar
    length : float
        What the bar measures, in the marked length's unit.
    """

    bar: Bar
    length: float

    def measure(self, pyramid: Pyramid) -> list[Measurement]:
        """Return the candidates for this bar in the grey `pyramid`."""
        level = pyramid.levels[int(pyramid.select_level(self.bar.thickness / _MIN_LEVEL_THICKNESS))]
        background, foreground = self.bar.grey_levels
        measurements = []
        for fraction in _THRESHOLD_FRACTIONS:
            threshold = background + fraction * (foreground - background)
            bars = find_bars(pyramid, level, threshold, self.bar.is_dark)
            measurements += [self._measure_bar(bar) for bar in bars if self._has_same_style(bar)]
            if any(measurement.pixel_size for measurement in measurements):
                break
        return measurements

    def _has_same_style(self, bar: Bar) -> bool:
        """Return whether `bar` is drawn like the marked bar, whatever its length and its label's text."""
        marked = self.bar
        if marked.label and bar.label:
            zooms = [1.0, bar.label_height / marked.label_height]
        elif abs(bar.grey_levels[1] - marked.grey_levels[1]) < _MAX_UNLABELLED_GREY_DIFFERENCE:
            # Software keeps a bar's thickness as its length changes; a lens or a resize scales both.
            zooms = [1.0, bar.length / marked.length]
        else:
            return False
        thicknesses = marked.thickness * np.array(zooms)
        tolerances = _THICKNESS_TOLERANCE[0] + _THICKNESS_TOLERANCE[1] * thicknesses
        return bar.has_caps == marked.has_caps and bool((abs(bar.thickness - thicknesses) < tolerances).any())

    def _measure_bar(self, bar: Bar) -> Measurement:
        """Accept `bar` only if its label is the marked one's, since software also changes the label."""
        no_ticks = np.empty((0, 2, 2))
        if self.bar.label and bar.label:
            is_same = compute_label_difference(self.bar.label, bar.label) < 1
        else:
            is_same = self.bar.label is bar.label
        if is_same:
            return Measurement(bar.ends, no_ticks, self.length / bar.length)
        return Measurement(bar.ends, no_ticks, reason=DeclineReason.OTHER_LABEL)


def learn_scale_bar(pyramid: Pyramid, marks: Array, length: float) -> ScaleBar | None:
    """Learn the bar whose ends are at two marks.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    marks : (2, 2) ndarray
        The (row, column) of the bar's approximate ends.
    length : float
        What the bar measures.

    Returns
    -------
    ScaleBar or None
        None if no bar ends at the marks.
    """
    distance = math.dist(*marks)
    tolerance = _MAX_MARK_ERROR[0] + _MAX_MARK_ERROR[1] * distance
    along = (marks[1] - marks[0]) / distance
    radii = (round(tolerance + distance / 6), round(distance / 2))
    patch = sample_patches(pyramid, marks.mean(axis=0), rotate_quarter_turn(along), along, radii)[0]
    near_marks = patch[radii[0] - round(tolerance) : radii[0] + round(tolerance) + 1]
    background = float(np.median(patch))
    top, left = np.maximum(marks.min(axis=0) - radii[0], 0).astype(int).tolist()
    bottom, right = (marks.max(axis=0) + radii[0] + 1).astype(int).tolist()
    region = PyramidLevel(pyramid.levels[0].pixels[top:bottom, left:right], 1, (top, left))
    for fraction in _THRESHOLD_FRACTIONS:
        matches = []
        for is_dark, extremes in ((True, near_marks.min(axis=0)), (False, near_marks.max(axis=0))):
            threshold = background + fraction * (float(np.median(extremes)) - background)
            for bar in find_bars(pyramid, region, threshold, is_dark):
                error = min(np.hypot(*(bar.ends - ends).T).max() for ends in (marks, marks[::-1]))
                if error < tolerance + bar.thickness / 2:
                    matches.append((error, bar))
        if matches:
            return ScaleBar(min(matches, key=lambda match: match[0])[1], length)
    return None
