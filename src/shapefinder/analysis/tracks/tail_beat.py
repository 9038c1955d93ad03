"""The dominant frequency of a tail's angle."""

import math

import numpy as np

from shapefinder.core.runtime.arrays import Array

MIN_CYCLE_COUNT = 3
_MIN_SAMPLE_COUNT = 16
_MAX_CYCLES_PER_SAMPLE = 0.45
"""Nearer to the Nyquist frequency of 0.5, a peak merges with its alias."""
_BAND_RATIO = 1.25
"""A band runs from a frequency divided by this to the frequency times this. Animals vary their beat."""
_MIN_BAND_FRACTION = 0.4
"""Of the variance, above the noise floor. Less is no rhythm."""
_MIN_BAND_CONTRAST = 8
"""To the power density around the band. Neither white noise nor a drifting posture often reaches it."""
_MIN_AMPLITUDE_DEGREES = 0.5
_PADDING_FACTOR = 8
_MAX_SPECTRUM_LENGTH = 2**21


def estimate_beat_frequency(times: Array, angles: Array) -> float:
    """Return the mean frequency of the band that holds the most power of a signal.

    Parameters
    ----------
    times : ndarray of shape (n,)
        Ascending. They may be irregular and have gaps.
    angles : ndarray of shape (n,)
        In degrees; NaN where there is no measurement.

    Returns
    -------
    float
        In cycles per unit of `times`. NaN unless a rhythm of at least `MIN_CYCLE_COUNT` cycles dominates.
    """
    is_measured = np.isfinite(angles)
    times, angles = times[is_measured], angles[is_measured]
    if len(times) < _MIN_SAMPLE_COUNT:
        return math.nan
    interval, duration = float(np.median(np.diff(times))), times[-1] - times[0]
    residuals = angles - np.polynomial.Polynomial.fit(times, angles, 1)(times)
    if interval <= 0 or duration > _MAX_SPECTRUM_LENGTH * interval:
        return math.nan
    if residuals.std() * math.sqrt(2) < _MIN_AMPLITUDE_DEGREES:
        return math.nan
    frequencies, power = _compute_power_spectrum(times - times[0], residuals, interval)
    cumulative = np.concatenate([[0], power.cumsum()])

    def sum_bands(low: Array, high: Array) -> tuple[Array, Array]:
        """Return the power and the number of bins between each pair of frequencies."""
        starts, stops = np.searchsorted(frequencies, low), np.searchsorted(frequencies, high)
        return cumulative[stops] - cumulative[starts], stops - starts

    # The window's main lobe is wider than the band at the lowest frequencies.
    half_widths = np.maximum(frequencies * (_BAND_RATIO - 1 / _BAND_RATIO) / 2, 1.5 / duration)
    band_power, bin_counts = sum_bands(frequencies - half_widths, frequencies + half_widths)
    noise_floor = np.median(power)
    best = int(np.argmax(band_power - noise_floor * bin_counts))
    is_in_band = abs(frequencies - frequencies[best]) <= half_widths[best]
    # Squaring the weights centres the band on the peak, and keeps the noise beside it from counting.
    frequency = float(np.average(frequencies[is_in_band], weights=power[is_in_band] ** 2))

    half_width = np.interp(frequency, frequencies, half_widths)
    edges = frequency + half_width * np.array([-3, -1, 1, 3])
    sums, counts = sum_bands(edges[:-1], edges[1:])
    densities = sums / np.maximum(counts, 1)
    is_rhythm = (
        sums[1] - noise_floor * counts[1] >= _MIN_BAND_FRACTION * power.sum()
        and densities[1] >= _MIN_BAND_CONTRAST * densities[[0, 2]].mean()
        and MIN_CYCLE_COUNT / duration <= frequency <= _MAX_CYCLES_PER_SAMPLE / interval
    )
    return frequency if is_rhythm else math.nan


def _compute_power_spectrum(times: Array, values: Array, interval: float) -> tuple[Array, Array]:
    """Return the frequencies and the periodogram of `values`, on a regular grid that is zero in gaps."""
    from scipy.signal.windows import tukey

    grid = np.arange(round(times[-1] / interval) + 1) * interval
    following = np.searchsorted(times, grid).clip(1, len(times) - 1)
    distances = np.minimum(abs(times[following] - grid), abs(times[following - 1] - grid))
    signal = np.where(distances < 0.75 * interval, np.interp(grid, times, values), 0) * tukey(len(grid))
    length = min(_PADDING_FACTOR * len(grid), _MAX_SPECTRUM_LENGTH + 1)
    return np.fft.rfftfreq(length, interval), abs(np.fft.rfft(signal, length)) ** 2
