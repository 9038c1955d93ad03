"""Learning a ruler from two marks on one image, and reading it in others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.inference.rulers.reading import DeclineReason, RulerReading
from shapefinder.core.inference.rulers.sampling import build_grey_pyramid, compute_border_distance
from shapefinder.core.inference.rulers.scale_bar import ScaleBar, learn_scale_bar
from shapefinder.core.inference.rulers.tick_ruler import TickRuler, learn_tick_ruler
from shapefinder.core.inference.rulers.tick_tracing import MIN_TICK_COUNT
from shapefinder.core.runtime.arrays import Array, check_shape
from shapefinder.core.runtime.errors import ShapefinderError

_MIN_MARK_DISTANCE = 10
# Two candidates in one image conflict if their scales differ by more than this ratio.
_MAX_SCALE_RATIO = 1.05
# An outlier differs from the batch's median by this many robust standard deviations and by this ratio.
_OUTLIER_Z_SCORE = 3.5
_MIN_OUTLIER_RATIO = 1.15
_MIN_BATCH_SIZE = 3
_MAD_TO_STANDARD_DEVIATION = 1.4826


@dataclass(frozen=True, eq=False)
class Ruler:
    """A ruler or scale bar that can be found in images. `learn_ruler` creates one.

    Attributes
    ----------
    template : TickRuler or ScaleBar
    unit : str
        The unit of the marked length.
    reading : RulerReading
        The reading of the marked image.
    """

    template: TickRuler | ScaleBar
    unit: str
    reading: RulerReading

    @property
    def description(self) -> str:
        """What was learnt, such as "ruler with a tick every 1 mm", so that the user can check it."""
        if isinstance(self.template, ScaleBar):
            return f"scale bar of {self.template.length:.4g} {self.unit}".strip()
        return f"ruler with a tick every {self.template.tick_interval:.4g} {self.unit}".strip()

    def read(self, image: Array) -> RulerReading:
        """Find and measure the ruler in a (rows, columns) or (rows, columns, 3) image."""
        measurements = self.template.measure(build_grey_pyramid(image))
        if not measurements:
            return RulerReading(reason=DeclineReason.NOT_FOUND)
        best = next((candidate for candidate in measurements if candidate.pixel_size), measurements[0])
        if best.pixel_size is None:
            return RulerReading(None, best.reason or "", best.ends, best.ticks)
        sizes = np.array([candidate.pixel_size for candidate in measurements if candidate.pixel_size])
        if np.abs(np.log(sizes / best.pixel_size)).max() > math.log(_MAX_SCALE_RATIO):
            return RulerReading(None, DeclineReason.CONFLICT, best.ends, best.ticks)
        return RulerReading(Scale(best.pixel_size, self.unit, ScaleSource.RULER), "", best.ends, best.ticks)


def learn_ruler(image: Array, marks: ArrayLike, length: float, unit: str) -> Ruler:
    """Learn the ruler or scale bar on which a known distance is marked.

    The marks only identify the ticks or the bar, which are then measured, so they need not be exact.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, 3) ndarray
    marks : (2, 2) array_like
        The (row, column) of two ticks, or of the ends of a bar.
    length : float
        The distance between the marks in `unit`.
    unit : str

    Returns
    -------
    Ruler

    Raises
    ------
    ShapefinderError
        If `marks` or `length` is invalid, or the marks are on neither ticks nor a bar.
    """
    marks = np.asarray(marks, float)
    check_shape("marks", marks, (2, 2))
    if not 0 < length < math.inf:
        raise ShapefinderError(f"the ruler's length must be positive; got {length:g}")
    pyramid = build_grey_pyramid(image)
    if not (compute_border_distance(marks, pyramid.shape) >= 0).all():
        rows, columns = pyramid.shape
        raise ShapefinderError(f"a mark lies outside the image, which is {columns} x {rows} pixels")
    if (distance := math.dist(*marks)) < _MIN_MARK_DISTANCE:
        raise ShapefinderError(
            f"the marks are {distance:.1f} pixels apart; expected at least {_MIN_MARK_DISTANCE}"
        )
    scale_bar = learn_scale_bar(pyramid, marks, length)
    # A labelled bar may have subdivisions, but only the label says what they measure in another image.
    tick_ruler = None if scale_bar and scale_bar.bar.label else learn_tick_ruler(pyramid, marks, length)
    if tick_ruler:
        row = tick_ruler.row
        scale = Scale(tick_ruler.tick_interval / row.period, unit, ScaleSource.RULER)
        return Ruler(tick_ruler, unit, RulerReading(scale, "", row.axis, row.segments))
    if scale_bar:
        scale = Scale(length / scale_bar.bar.length, unit, ScaleSource.RULER)
        return Ruler(scale_bar, unit, RulerReading(scale, "", scale_bar.bar.ends))
    raise ShapefinderError(
        f"the marks are neither on a row of {MIN_TICK_COUNT} or more ticks nor on the ends of a solid bar"
    )


def flag_outliers(readings: Sequence[RulerReading]) -> list[RulerReading]:
    """Return `readings` with `is_outlier` set on those whose scale is far from the median."""
    log_sizes = np.log([reading.scale.size for reading in readings if reading.scale])
    if len(log_sizes) < _MIN_BATCH_SIZE:
        return list(readings)
    median = np.median(log_sizes)
    deviation = _MAD_TO_STANDARD_DEVIATION * np.median(np.abs(log_sizes - median))
    limit = max(_OUTLIER_Z_SCORE * deviation, math.log(_MIN_OUTLIER_RATIO))
    return [
        replace(reading, is_outlier=bool(abs(math.log(reading.scale.size) - median) > limit))
        if reading.scale
        else reading
        for reading in readings
    ]
