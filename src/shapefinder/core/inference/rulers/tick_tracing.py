"""Tracing a row of evenly spaced ticks from an approximate position, direction and period."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage

from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.inference.rulers.sampling import (
    compute_border_distance,
    rotate_quarter_turn,
    sample_patches,
)
from shapefinder.core.runtime.arrays import Array

MIN_TICK_COUNT = 9

# Lengths in this module are in periods, which makes the tracing independent of magnification.
_SAMPLES_PER_PERIOD = 8
_SEED_RADII = (3, 6)
_SEED_ITERATIONS = 2
_SEED_FREQUENCIES = np.linspace(0.8, 1.25, 31)
_SEARCH_RADII = (10, 30, 90, 270, 810)
_MAX_TICK_RADIUS = 20
_MAX_POSITION_ERROR = 0.2
_MAX_INLIER_RESIDUAL = 0.12
_MAX_RMS_RESIDUAL = 0.06
_MIN_INLIER_FRACTION = 0.8
_MAX_CONSECUTIVE_MISSES = 3
_HISTORY_LENGTH = 6
_MAX_CONTRAST_RATIO = 3.0
# A tick ends where its contrast falls below this fraction of the contrast on the row's axis.
_END_CONTRAST_FRACTION = 0.4
_MAX_SHEAR = 0.25


@dataclass(frozen=True, eq=False)
class TickRow:
    """Evenly spaced parallel ticks.

    Attributes
    ----------
    indices : (n,) ndarray of int
        The ordinal of each tick, ascending from 0. Hidden ticks are omitted.
    segments : (n, 2, 2) ndarray
        The two ends of each tick as (row, column).
    axis : (2, 2) ndarray
        The fitted centres of the first and the last tick.
    normal : (2,) ndarray
        The unit vector perpendicular to the ticks, towards higher indices.
    period : float
        The mean distance between adjacent ticks, in pixels.
    period_variation : float
        The relative change of the period from one end to the other, which measures perspective.
    duty_cycle : float
        A tick's width at half contrast, divided by `period`.
    is_dark : bool
        Whether the ticks are darker than their background.
    is_clipped : bool
        Whether most ticks end at the image's border.
    is_unbounded : bool
        Whether the lines continue beyond `segments`, as those of graph paper or fabric do.
    """

    indices: Array
    segments: Array
    axis: Array
    normal: Array
    period: float
    period_variation: float
    duty_cycle: float
    is_dark: bool
    is_clipped: bool
    is_unbounded: bool

    @property
    def lengths(self) -> Array:
        """The (n,) tick lengths in periods."""
        lengths: Array = np.linalg.norm(self.segments[:, 1] - self.segments[:, 0], axis=1) / self.period
        return lengths

    def compute_distance(self, points: Array) -> Array:
        """Return the distance in pixels of (m, 2) points from the band that the typical tick sweeps."""
        along = (points - self.axis[0]) @ self.normal
        span = (self.axis[1] - self.axis[0]) @ self.normal
        nearest = self.axis[0] + np.outer(along / span, self.axis[1] - self.axis[0])
        across = np.linalg.norm(points - nearest, axis=1) - np.median(self.lengths) * self.period / 2
        distances: Array = np.hypot(np.maximum(np.abs(along - span / 2) - span / 2, 0), np.maximum(across, 0))
        return distances


@dataclass(frozen=True, eq=False)
class _TickFrame:
    """Affine coordinates in periods: `along` leads from one tick to the next, and `across` along a tick."""

    pyramid: Pyramid
    is_dark: bool
    origin: Array
    along: Array
    across: Array

    def sample_ink(self, positions: Array, across_radius: float, along_radius: float) -> Array:
        """Return (n, rows, columns) patches centred at `positions` on the axis, in which ticks are high."""
        patches = sample_patches(
            self.pyramid,
            self.origin + np.outer(positions, self.along),
            self.across / _SAMPLES_PER_PERIOD,
            self.along / _SAMPLES_PER_PERIOD,
            (round(across_radius * _SAMPLES_PER_PERIOD), round(along_radius * _SAMPLES_PER_PERIOD)),
        )
        return -patches if self.is_dark else patches

    def is_inside(self, along: Array, across: Array) -> Array:
        """Return which points of the (len(along), len(across)) grid lie in the image."""
        points = self.origin + np.outer(along, self.along)[:, None] + np.outer(across, self.across)
        return compute_border_distance(points, self.pyramid.shape) > 0

    def with_axes(self, origin: Array, along: Array, across: Array) -> "_TickFrame":
        """Return the frame with new axes, with `across` rescaled to the length of `along`."""
        across = across * np.linalg.norm(along) / np.linalg.norm(across)
        return _TickFrame(self.pyramid, self.is_dark, origin, along, across)


def trace_tick_row(pyramid: Pyramid, centre: Array, step: Array, is_dark: bool) -> TickRow | None:
    """Trace the row of ticks near `centre`.

    The searched interval grows in stages, and each stage corrects the row's direction for the next.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    centre : (2,) ndarray
        A point within about three periods of the ticks.
    step : (2,) ndarray
        The approximate displacement from one tick to the next.
    is_dark : bool
        Whether the ticks are darker than their background.

    Returns
    -------
    TickRow or None
        None unless at least `MIN_TICK_COUNT` ticks are evenly spaced.
    """
    frame = _TickFrame(pyramid, is_dark, centre, step, rotate_quarter_turn(step))
    for _ in range(_SEED_ITERATIONS):
        frame = _align_to_carrier(frame)
    row, is_last_stage = None, False
    for radius in _SEARCH_RADII:
        ticks = _locate_ticks(frame, radius)
        if ticks is None:
            break
        indices, positions = ticks
        row, frame = _measure_ticks(frame, indices, positions)
        if is_last_stage:
            break
        is_last_stage = np.abs(positions).max() < radius - _MAX_CONSECUTIVE_MISSES - 1
    return row


def _apply_top_hat(ink: Array) -> Array:
    """Keep the ridges of `ink` that are narrower than a period along its last axis."""
    size = _SAMPLES_PER_PERIOD + 1
    ridges: Array = ink - ndimage.maximum_filter1d(ndimage.minimum_filter1d(ink, size), size)
    return ridges


def _make_coordinates(sample_count: int) -> Array:
    """Return the offsets of a patch's samples from its centre, in periods."""
    return (np.arange(sample_count) - sample_count // 2) / _SAMPLES_PER_PERIOD


def _align_to_carrier(frame: _TickFrame) -> _TickFrame:
    """Refine the period, direction and lateral position by demodulating each row of a patch."""
    ridges = _apply_top_hat(frame.sample_ink(np.zeros(1), *_SEED_RADII)[0])
    across, along = map(_make_coordinates, ridges.shape)
    ridges *= frame.is_inside(along, across).T
    carriers = np.hanning(len(along))[:, None] * np.exp(-2j * np.pi * np.outer(along, _SEED_FREQUENCIES))
    responses = np.einsum("ij,jk->ik", ridges, carriers)
    amplitudes = ndimage.uniform_filter1d(np.abs(responses), _SAMPLES_PER_PERIOD, axis=0, mode="constant")
    peak_row, peak_bin = np.unravel_index(amplitudes.argmax(), amplitudes.shape)
    bands, _ = ndimage.label(amplitudes[:, peak_bin] >= amplitudes.max() / 2)
    in_band = bands == bands[peak_row]
    response = responses[:, peak_bin] * in_band
    lag = _SAMPLES_PER_PERIOD // 4
    phase_slope = np.angle(np.vdot(response[:-lag], response[lag:])) * _SAMPLES_PER_PERIOD / lag
    wave_vector = np.linalg.solve(
        [frame.along, frame.across], [_SEED_FREQUENCIES[peak_bin], phase_slope / (2 * np.pi)]
    )
    step = wave_vector / (wave_vector @ wave_vector)
    origin = frame.origin + across[in_band].mean() * frame.across
    return frame.with_axes(origin, step, rotate_quarter_turn(step))


def _locate_ticks(frame: _TickFrame, radius: int) -> tuple[Array, Array] | None:
    """Return the indices and the positions of the ticks within `radius` of the origin."""
    ink = frame.sample_ink(np.zeros(1), 0.25, radius)[0].mean(axis=0)
    profile = _apply_top_hat(ndimage.gaussian_filter1d(ink, 0.8))
    left, middle, right = profile[:-2], profile[1:-1], profile[2:]
    is_peak = (middle > left) & (middle >= right)
    offsets = (left - right)[is_peak] / (2 * ((left - middle) + (right - middle))[is_peak])
    peaks = _make_coordinates(len(middle))[is_peak] + offsets / _SAMPLES_PER_PERIOD
    is_inside = frame.is_inside(peaks, np.zeros(1))[:, 0]
    peaks, contrasts = peaks[is_inside], middle[is_peak][is_inside]
    if len(peaks) < MIN_TICK_COUNT:
        return None
    # The first tick is the strongest peak that has an equally strong one at a distance of one period.
    central = np.flatnonzero(np.abs(peaks) < _SEED_RADII[1] / 2)
    is_adjacent = np.abs(np.abs(peaks[central, None] - peaks) - 1) < _MAX_POSITION_ERROR
    if not is_adjacent.any():
        return None
    start = central[np.minimum(contrasts[central], (is_adjacent * contrasts).max(axis=1)).argmax()]
    chain = _follow_peaks(peaks, contrasts, start, -1) | _follow_peaks(peaks, contrasts, start, 1)
    if len(chain) < MIN_TICK_COUNT:
        return None
    indices = np.array(sorted(chain))
    return _drop_irregular_ticks(indices, np.array([chain[index] for index in indices]))


def _follow_peaks(peaks: Array, contrasts: Array, start: int, direction: int) -> dict[int, float]:
    """Return the position by tick index of the peaks that continue the row from `start` in `direction`."""
    history = [(0, float(peaks[start]), float(contrasts[start]))]
    index, confirmed_count = 0, 1
    while abs(index - history[confirmed_count - 1][0]) <= _MAX_CONSECUTIVE_MISSES + 1:
        index += direction
        recent = history[-_HISTORY_LENGTH:]
        (first_index, first_position, _), (last_index, last_position, _) = recent[0], recent[-1]
        period = (last_position - first_position) / (last_index - first_index) if len(recent) > 2 else 1.0
        expected = last_position + period * (index - last_index)
        low, high = peaks.searchsorted((expected - _MAX_POSITION_ERROR, expected + _MAX_POSITION_ERROR))
        if low == high:
            continue
        best = low + contrasts[low:high].argmax()
        median_contrast = sorted(contrast for _, _, contrast in recent)[len(recent) // 2]
        if 1 / _MAX_CONTRAST_RATIO < contrasts[best] / median_contrast < _MAX_CONTRAST_RATIO:
            history.append((index, float(peaks[best]), float(contrasts[best])))
            # A peak after a gap counts only once its neighbour is found too.
            if index - last_index == direction:
                confirmed_count = len(history)
    return {index: position for index, position, _ in history[:confirmed_count]}


def _drop_irregular_ticks(indices: Array, positions: Array) -> tuple[Array, Array] | None:
    """Drop the ticks that disagree with their neighbours, or return None if the spacing is uneven.

    A parabola absorbs perspective, and a running median absorbs lens distortion and printing errors.
    """
    residuals = positions - Polynomial.fit(indices, positions, 2)(indices)
    errors = residuals - ndimage.median_filter(residuals, 2 * _HISTORY_LENGTH + 1, mode="reflect")
    is_inlier = np.abs(errors) < _MAX_INLIER_RESIDUAL
    indices, positions = indices[is_inlier], positions[is_inlier]
    if len(indices) < MIN_TICK_COUNT or len(indices) <= _MIN_INLIER_FRACTION * np.ptp(indices):
        return None
    return (indices - indices[0], positions) if np.std(errors[is_inlier]) < _MAX_RMS_RESIDUAL else None


def _measure_ticks(frame: _TickFrame, indices: Array, positions: Array) -> tuple[TickRow, _TickFrame]:
    """Measure each tick's extent. Returns the row, and the frame centred on it and aligned with it."""
    ink = frame.sample_ink(positions, _MAX_TICK_RADIUS, 0.5)
    ink = ndimage.uniform_filter1d(ink, 3, axis=1)
    across = _make_coordinates(ink.shape[1])
    centres = frame.origin + np.outer(positions, frame.along)
    columns = np.moveaxis(ink, 2, 0).copy()
    middle = _SAMPLES_PER_PERIOD // 2
    background = np.maximum(columns[:middle].min(axis=0), columns[middle + 1 :].min(axis=0))
    contrast = columns[middle - 1 : middle + 2].max(axis=0) - background
    contrast *= frame.is_inside(positions, across)
    axis_contrast = ndimage.median_filter(contrast[:, len(across) // 2], 2 * _HISTORY_LENGTH + 1)
    contrast /= np.maximum(axis_contrast, np.finfo(np.float32).eps)[:, None]
    ends = np.stack([-_measure_extent(contrast[:, ::-1]), _measure_extent(contrast)], axis=1)
    segments = centres[:, None] + ends[..., None] * frame.across

    across_length = float(np.linalg.norm(frame.across))
    border_tolerance = 1 + 2 * across_length / _SAMPLES_PER_PERIOD
    is_clipped = (compute_border_distance(segments, frame.pyramid.shape) < border_tolerance).mean(
        axis=0
    ) > 0.5
    low, high = np.median(ends, axis=0)
    # The ticks of a ruler end, whereas the lines of a grid resume after each crossing.
    typical_contrast = np.quantile(contrast, 0.25, axis=0)
    resumes = [
        typical_contrast[np.abs(across - position) < 0.4].max(initial=0) > _END_CONTRAST_FRACTION
        or abs(position) > _MAX_TICK_RADIUS
        for position in (low - 0.6, high + 0.6)
    ]
    slant, duty_cycle = _measure_cross_section(ink, across, ends)
    tick_direction = frame.across + slant * frame.along
    normal = rotate_quarter_turn(tick_direction) / np.linalg.norm(tick_direction)
    normal *= np.sign(normal @ frame.along)
    shear, offset = _fit_centre_line(positions, ends, ~is_clipped & ~np.array(resumes))
    fit = Polynomial.fit(indices, positions, 2)
    limits = fit(indices[[0, -1]])
    axis = frame.origin + np.outer(limits, frame.along) + np.outer(offset + shear * limits, tick_direction)
    step = (axis[1] - axis[0]) / indices[-1]
    first_period, last_period = fit.deriv()(indices[[0, -1]])
    row = TickRow(
        indices=indices,
        segments=segments,
        axis=axis,
        normal=normal,
        period=float(step @ normal),
        period_variation=float(2 * abs(last_period - first_period) / (last_period + first_period)),
        duty_cycle=duty_cycle,
        is_dark=frame.is_dark,
        is_clipped=bool(is_clipped.any()),
        is_unbounded=any(resumes) or bool(is_clipped.all()),
    )
    return row, frame.with_axes(axis.mean(axis=0), step, tick_direction)


def _measure_extent(contrast: Array) -> Array:
    """Return how far each tick of the (n, samples) relative `contrast` extends from the central sample."""
    excess = contrast[:, contrast.shape[1] // 2 :] - _END_CONTRAST_FRACTION
    excess = np.pad(excess, ((0, 0), (0, 2)), constant_values=-1)
    excess[:, 0] = np.maximum(excess[:, 0], np.finfo(np.float32).eps)
    # One faint sample is a scratch, and two are the end.
    end = ((excess[:, 1:-1] <= 0) & (excess[:, 2:] <= 0)).argmax(axis=1)
    inside, outside = np.take_along_axis(excess, end[:, None] + [0, 1], axis=1).T
    extents: Array = (end + inside / (inside - outside)) / _SAMPLES_PER_PERIOD
    return extents


def _measure_cross_section(ink: Array, across: Array, ends: Array) -> tuple[float, float]:
    """Return the slope of the ticks in their (n, rows, columns) patches, and their duty cycle."""
    is_on_tick = (across >= ends[:, :1]) & (across <= ends[:, 1:])
    is_typical = is_on_tick.mean(axis=0) > 0.5
    sections = (ink[:, is_typical] * is_on_tick[:, is_typical, None]).sum(axis=0)
    along = _make_coordinates(ink.shape[2])
    carrier = (sections[:, 1:] * np.exp(2j * np.pi * along[1:])).sum(axis=1)
    slant = 0.0
    if len(carrier) > 2:
        slant = np.polyfit(across[is_typical], np.angle(carrier) / (2 * np.pi), 1)[0]
    section = np.interp(np.linspace(-0.5, 0.5, 100), along, sections.sum(axis=0))
    return float(slant), float(np.mean(section > (section.min() + section.max()) / 2))


def _fit_centre_line(positions: Array, ends: Array, is_usable: Array) -> tuple[float, float]:
    """Return the slope and intercept of the line through the short ticks' centres.

    The slope is that of the straighter of the two sides of the (n, 2) `ends` for which `is_usable` holds.
    """
    shear, min_spread = 0.0, np.inf
    lag = len(positions) // 2
    for side in ends.T[is_usable]:
        slope = np.median((side[lag:] - side[:-lag]) / (positions[lag:] - positions[:-lag]))
        residuals = side - slope * positions
        spread = np.abs(residuals - np.median(residuals)).mean()
        if spread < min_spread and abs(slope) < _MAX_SHEAR:
            shear, min_spread = float(slope), spread
    low, high = (ends - shear * positions[:, None]).T
    return shear, float(np.quantile(low, 0.7) + np.quantile(high, 0.3)) / 2
