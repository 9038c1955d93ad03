"""The pattern of long and short ticks, which identifies a ruler at any magnification."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.inference.rulers.tick_tracing import TickRow
from shapefinder.core.runtime.arrays import Array

_SUBDIVISIONS = (2, 3, 4, 5, 6, 8, 10)
_MAX_INTERVAL = 32
# A class of ticks must be longer than the previous one by both of these.
_MIN_EXCESS_PERIODS = 0.15
_MIN_EXCESS_PIXELS = 1.0
# The minimum F1 score of "is longer" as a prediction of "is at a multiple of the subdivision".
_MIN_PATTERN_SCORE = 0.8
# The short ticks' interquartile range of length, relative to the excess length of the long ticks.
_MAX_RELATIVE_SPREAD = 0.5
# Two long ticks arise in a texture by chance, so the others must then agree more closely.
_MAX_PAIR_RELATIVE_SPREAD = 0.25
# Ticks are uniform if this fraction of them is within this relative difference of the median length.
_MIN_UNIFORM_FRACTION = 0.85
_MAX_UNIFORM_DIFFERENCE = 0.1


@dataclass(frozen=True)
class Graduation:
    """Classes of ticks, from the shortest to the longest.

    Attributes
    ----------
    intervals : tuple of int
        The spacing of each class in periods: (1, 5, 10) for millimetres, (1, 2, 10, 20) for half
        millimetres, (1, 2, 4, 8, 16) for sixteenths of an inch, and (1,) if all ticks are alike.
    lengths : tuple of float
        The tick length of each class in periods.
    """

    intervals: tuple[int, ...]
    lengths: tuple[float, ...]

    @property
    def is_uniform(self) -> bool:
        """Whether all ticks have one length."""
        return len(self.intervals) == 1

    @property
    def is_decimal(self) -> bool:
        """Whether the first long tick is the fifth or tenth, which no other class of a ruler repeats."""
        return not self.is_uniform and self.intervals[1] % 5 == 0

    def drop_classes(self, count: int) -> "Graduation":
        """Return the graduation without its `count` shortest classes, in units of the new period."""
        factor = self.intervals[count]
        return Graduation(
            tuple(interval // factor for interval in self.intervals[count:]),
            tuple(length / factor for length in self.lengths[count:]),
        )


def infer_graduation(row: TickRow) -> Graduation | None:
    """Return the graduation of `row`, or None if its tick lengths are irregular."""
    lengths = np.full(row.indices[-1] + 1, np.nan)
    lengths[row.indices] = row.lengths
    min_excess = max(_MIN_EXCESS_PERIODS, _MIN_EXCESS_PIXELS / row.period)
    intervals, class_lengths = [1], []
    while split := _find_long_ticks(lengths, min_excess, _MAX_INTERVAL // intervals[-1]):
        subdivision, phase = split
        intervals.append(intervals[-1] * subdivision)
        class_lengths.append(float(np.nanmedian(np.delete(lengths, np.s_[phase::subdivision]))))
        lengths = lengths[phase::subdivision]
    lengths = lengths[~np.isnan(lengths)]
    class_lengths.append(float(np.quantile(lengths, 0.5, method="lower")))
    is_typical = np.abs(lengths - class_lengths[-1]) < _MAX_UNIFORM_DIFFERENCE * class_lengths[-1]
    if len(intervals) == 1 and is_typical.mean() < _MIN_UNIFORM_FRACTION:
        return None
    return Graduation(tuple(intervals), tuple(class_lengths))


def _find_long_ticks(lengths: Array, min_excess: float, max_subdivision: int) -> tuple[int, int] | None:
    """Return the smallest subdivision, and its phase, at which the ticks are longer. NaN is a hidden tick."""
    indices = np.flatnonzero(~np.isnan(lengths))
    lengths = lengths[indices]
    for subdivision in _SUBDIVISIONS:
        if subdivision > max_subdivision:
            break
        for phase in range(subdivision):
            is_major = indices % subdivision == phase
            major, minor = np.sort(lengths[is_major]), np.sort(lengths[~is_major])
            if len(major) < 2 or len(minor) < 1:
                continue
            # Up to half of the major ticks belong to still longer classes.
            major_length, minor_length = major[len(major) // 4], minor[len(minor) // 2]
            excess = major_length - minor_length
            spread = minor[3 * len(minor) // 4] - minor[len(minor) // 4]
            max_spread = _MAX_RELATIVE_SPREAD if len(major) > 2 else _MAX_PAIR_RELATIVE_SPREAD
            if excess < min_excess or spread > max_spread * excess:
                continue
            is_long = lengths > minor_length + excess / 2
            if 2 * np.sum(is_long & is_major) > _MIN_PATTERN_SCORE * (is_long.sum() + len(major)):
                return subdivision, phase
    return None
