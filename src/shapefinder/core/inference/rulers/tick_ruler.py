"""A ruler with ticks: learning its graduation from two marks, and recognising it in other images."""

import math
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.inference.rulers.graduation import Graduation, infer_graduation
from shapefinder.core.inference.rulers.periodicity import MAX_LEVEL_PERIOD
from shapefinder.core.inference.rulers.reading import DeclineReason, Measurement
from shapefinder.core.inference.rulers.tick_search import find_tick_rows
from shapefinder.core.inference.rulers.tick_tracing import TickRow
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

# Marks: the distance from the ticks in periods, and the cosine of their angle to the row.
_MAX_MARK_DISTANCE = 6.0
_MIN_MARK_COSINE = 0.95
# The error of the marked distance: in pixels, in periods, and relative for a long distance.
_CLICK_ERROR_PIXELS = 3.0
_CLICK_ERROR_PERIODS = 0.35
_RELATIVE_MARK_ERROR = 0.01
_ROUND_MANTISSAS = (1, 2, 2.5, 5, 10, 1.25, 6.25, 3.125, 1.5625, 2.54, 1.27, 6.35, 3.175, 1.5875, 7.9375)

# Tolerances on the logarithm of the ratio of tick lengths. Decimal graduations that are easily confused
# differ by a factor of at least 2; successive binary ones (1/8 and 1/16 inch) by as little as 1.2.
_DECIMAL_TOLERANCE = math.log(1.45)
_STRICT_TOLERANCE = math.log(1.13)
_DUTY_CYCLE_TOLERANCE = math.log(1.3)
# At another magnification, blur is another fraction of the period.
_BLURRED_DUTY_CYCLE_TOLERANCE = math.log(1.7)
# The magnification counts as unchanged within this. It is less than the ratio of 1 mm to 1/32 inch.
_MAGNIFICATION_TOLERANCE = math.log(1.1)
# The best interpretation of a row must beat any other by this fraction of the tolerance.
_MIN_COST_MARGIN = 0.4
_MAX_PERIOD_VARIATION = 0.12
_MIN_UNIFORM_TICK_COUNT = 12
# A shorter row has too few pixels to be told from hairs or JPEG noise.
_MIN_ROW_PIXELS = 50
# Periods this many times shorter than the marked one are costly, so they are searched only as a last resort.
_FIRST_PASS_PERIOD_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class _GraduatedRow:
    """A row of ticks and the pattern of their lengths."""

    row: TickRow
    graduation: Graduation


@dataclass(frozen=True, eq=False)
class TickRuler:
    """The marked ruler.

    Attributes
    ----------
    row : TickRow
        The marked ticks.
    graduation : Graduation
    tick_interval : float
        The distance between adjacent ticks in the marked length's unit.
    distractors : tuple of Graduation
        The other graduations in the marked image, such as the inch edge of a metric ruler.
    """

    row: TickRow
    graduation: Graduation
    tick_interval: float
    distractors: tuple[Graduation, ...]

    def measure(self, pyramid: Pyramid) -> list[Measurement]:
        """Return the candidates for this ruler in the grey `pyramid`, those with the most ticks first."""
        min_step = self.row.period / _FIRST_PASS_PERIOD_RATIO / MAX_LEVEL_PERIOD
        fine_count = sum(level.step < min_step for level in pyramid.levels)
        measurements = []
        for levels in (pyramid.levels[fine_count:], pyramid.levels[:fine_count]):
            rows = _infer_graduations(find_tick_rows(pyramid, levels, self.row.is_dark))
            measurements += [measurement for row in rows if (measurement := self._measure_row(row))]
            if any(measurement.pixel_size for measurement in measurements):
                break
        return sorted(measurements, key=lambda measurement: -len(measurement.ticks))

    def _measure_row(self, candidate: _GraduatedRow) -> Measurement | None:
        """Interpret a row of ticks. None means that it is a texture rather than a ruler."""
        row, graduation = candidate.row, candidate.graduation
        if row.is_unbounded != self.row.is_unbounded:
            return None
        is_distinctive = not row.is_unbounded and (not graduation.is_uniform or self._is_uniform_match(row))
        factor = self._match_graduation(graduation) if is_distinctive else None
        if factor is None and self._is_unchanged(row, graduation):
            factor = 1.0
        if factor and row.period_variation > _MAX_PERIOD_VARIATION:
            return Measurement(row.axis, row.segments, reason=DeclineReason.PERSPECTIVE)
        if factor:
            return Measurement(row.axis, row.segments, factor * self.tick_interval / row.period)
        if not graduation.is_uniform:
            return Measurement(row.axis, row.segments, reason=DeclineReason.OTHER_GRADUATION)
        has_tick_length = _is_close(graduation.lengths[0], self.graduation.lengths[0], _STRICT_TOLERANCE)
        if (row.is_clipped or has_tick_length) and not row.is_unbounded:
            return Measurement(row.axis, row.segments, reason=DeclineReason.AMBIGUOUS_GRADUATION)
        return None

    def _match_graduation(self, graduation: Graduation) -> float | None:
        """Return the interval of `graduation` in marked intervals, if it has exactly one interpretation."""
        costs = _compute_costs(self.graduation, graduation)
        factor = min(costs, key=costs.__getitem__)
        cost = costs.pop(factor)
        rival_costs = [*costs.values(), *(_compute_cost(other, graduation) for other in self.distractors)]
        return factor if cost < 1 and min(rival_costs, default=math.inf) > cost + _MIN_COST_MARGIN else None

    def _is_uniform_match(self, row: TickRow) -> bool:
        """Return whether the equal ticks of `row` are distinctive enough to be matched by their length."""
        return (
            not (self.row.is_clipped or row.is_clipped)
            and len(row.indices) >= min(_MIN_UNIFORM_TICK_COUNT, len(self.row.indices))
            and _is_close(row.duty_cycle, self.row.duty_cycle, _BLURRED_DUTY_CYCLE_TOLERANCE)
        )

    def _is_unchanged(self, row: TickRow, graduation: Graduation) -> bool:
        """Return whether `row` has the marked ticks' spacing and width in pixels, and no other pattern.

        This identifies a ruler whose long ticks are cropped. Another graduation would need another
        magnification to have that spacing, and so would have another width.
        """
        marked = self.graduation
        if graduation.is_uniform or marked.is_uniform:
            is_cropped = (row.is_clipped and graduation.is_uniform) or (
                self.row.is_clipped and marked.is_uniform
            )
            is_compatible = is_cropped or row.is_unbounded
        else:
            is_compatible = (
                graduation.is_decimal
                and graduation.intervals[1] == marked.intervals[1]
                and _is_close(graduation.lengths[0], marked.lengths[0], _STRICT_TOLERANCE)
            )
        return (
            is_compatible
            and _is_close(row.period, self.row.period, _MAGNIFICATION_TOLERANCE)
            and _is_close(row.duty_cycle, self.row.duty_cycle, _DUTY_CYCLE_TOLERANCE)
        )


def learn_tick_ruler(pyramid: Pyramid, marks: Array, length: float) -> TickRuler | None:
    """Learn the row of ticks along which two marks lie.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    marks : (2, 2) ndarray
        Two (row, column) points on ticks.
    length : float
        The distance between the two ticks.

    Returns
    -------
    TickRuler or None
        None if there are no ticks along the marks.

    Raises
    ------
    ShapefinderError
        If the marks are not a whole number of ticks apart.
    """
    rows = [
        row for is_dark in (True, False) for row in find_tick_rows(pyramid, pyramid.levels, is_dark, marks)
    ]
    candidates = _infer_graduations(rows)
    direction = (marks[1] - marks[0]) / np.linalg.norm(marks[1] - marks[0])
    line = np.linspace(marks[0], marks[1], 9)
    distances = {
        candidate: distance
        for candidate in candidates
        if abs(candidate.row.normal @ direction) > _MIN_MARK_COSINE
        and (distance := np.quantile(candidate.row.compute_distance(line), 0.25))
        < _MAX_MARK_DISTANCE * candidate.row.period
    }
    if not distances:
        return None
    # The gaps between ticks form a row of the opposite polarity, which is uniform and wider.
    has_pattern = any(not candidate.graduation.is_uniform for candidate in distances)
    marked = min(
        distances,
        key=lambda candidate: (
            has_pattern and candidate.graduation.is_uniform,
            not has_pattern and candidate.row.duty_cycle > 0.5,
            distances[candidate] // candidate.row.period,
            -len(candidate.row.indices),
        ),
    )
    row = marked.row
    tick_interval = length / _count_intervals(abs((marks[1] - marks[0]) @ row.normal), row.period, length)
    distractors = tuple(
        other.graduation
        for other in candidates
        if other.row.is_dark == row.is_dark
        and not _is_close(other.row.period, row.period, 2 * _MAGNIFICATION_TOLERANCE)
    )
    return TickRuler(row, marked.graduation, tick_interval, distractors)


def _count_intervals(distance: float, period: float, length: float) -> int:
    """Return the number of tick intervals in a marked `distance`, which removes the error of the clicks."""
    estimate = distance / period
    tolerance = _CLICK_ERROR_PERIODS + _CLICK_ERROR_PIXELS / period + _RELATIVE_MARK_ERROR * estimate
    counts = range(max(math.ceil(estimate - tolerance), 1), math.floor(estimate + tolerance) + 1)
    # Where the clicks allow several counts, the one that makes an interval a round length is right.
    round_counts = [
        count
        for count in counts
        if np.isclose(10 ** (math.log10(length / count) % 1), _ROUND_MANTISSAS).any()
    ]
    if round_counts:
        return min(round_counts, key=lambda count: abs(count - estimate))
    if estimate < 0.5 or abs(estimate - round(estimate)) > _CLICK_ERROR_PERIODS:
        raise ShapefinderError(f"the marks are {estimate:.1f} tick intervals apart; put each on a tick")
    return round(estimate)


def _infer_graduations(rows: list[TickRow]) -> list[_GraduatedRow]:
    """Return the regular rows, without those that consist of the long ticks of another row."""
    candidates = [
        _GraduatedRow(row, graduation)
        for row in rows
        if row.period * row.indices[-1] >= _MIN_ROW_PIXELS and (graduation := infer_graduation(row))
    ]
    return [
        candidate
        for candidate in candidates
        if not any(_is_subdivision(other, candidate.row) for other in candidates)
    ]


def _is_subdivision(fine: _GraduatedRow, coarse: TickRow) -> bool:
    """Return whether `coarse` is one of the classes of long ticks in `fine`."""
    ratios = coarse.period / fine.row.period / np.array(fine.graduation.intervals[1:])
    is_multiple = (np.abs(np.log(ratios)) < _MAGNIFICATION_TOLERANCE).any()
    return bool(is_multiple and coarse.compute_distance(fine.row.axis).min() < coarse.period)


def _compute_costs(marked: Graduation, observed: Graduation) -> dict[float, float]:
    """Return the cost of each hypothesis, by the observed interval in marked intervals.

    Either ruler may have classes of short ticks that the other lacks, such as half millimetres.
    """
    costs = {1.0: _compute_cost(marked, observed)}
    # At least two classes must remain, and three unless they are decimal.
    for finer, coarser, exponent in ((marked, observed, 1), (observed, marked, -1)):
        for count in range(1, len(finer.intervals) - 1):
            reduced = finer.drop_classes(count)
            if reduced.is_decimal or min(len(reduced.intervals), len(coarser.intervals)) > 2:
                costs[float(finer.intervals[count]) ** exponent] = _compute_cost(reduced, coarser)
    return costs


def _compute_cost(first: Graduation, second: Graduation) -> float:
    """Return the difference between two graduations with the same interval; below 1 they match."""
    if first.is_decimal and second.is_decimal and first.intervals[1] != second.intervals[1]:
        # Fifth ticks that are barely longer form a class in some images only.
        lengths = [dict(zip(item.intervals, item.lengths, strict=True)) for item in (first, second)]
        if not all(10 in by_interval for by_interval in lengths):
            return math.inf
        ratios = [lengths[0][interval] / lengths[1][interval] for interval in (1, 10)]
        return float(np.abs(np.log(ratios)).max()) / _STRICT_TOLERANCE
    class_count = min(len(first.intervals), len(second.intervals))
    if first.is_uniform != second.is_uniform or first.intervals[:2] != second.intervals[:2]:
        return math.inf
    errors = np.abs(np.log(np.divide(first.lengths[:class_count], second.lengths[:class_count])))
    if first.is_decimal:
        # The long ticks' excess does not change when the ticks' bases are hidden or cut off.
        excesses = [np.subtract(item.lengths[1:class_count][:2], item.lengths[0]) for item in (first, second)]
        excess_errors = np.abs(np.log(excesses[0] / excesses[1]))
        loose_cost = max(errors[0], excess_errors.min()) / _DECIMAL_TOLERANCE
        return float(min(loose_cost, excess_errors.max() / _STRICT_TOLERANCE))
    if first.intervals[:class_count] != second.intervals[:class_count]:
        return math.inf
    # Numerals touch the longest ticks, so only the three shortest classes are compared.
    return float(errors[:3].max()) / _STRICT_TOLERANCE


def _is_close(first: float, second: float, log_tolerance: float) -> bool:
    return min(first, second) > max(first, second) * math.exp(-log_tolerance)
