"""Proposals for tick rows: tiles of a pyramid level whose spectrum has an isolated peak."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from shapefinder.core.features.pyramid import MAX_LEVEL_VALUE, PyramidLevel
from shapefinder.core.runtime.arrays import Array

TILE_SIZE = 32
MAX_LEVEL_PERIOD = 8.0
"""The longest period that is searched in a level, in its pixels. The next level covers the next octave."""
MIN_PERIOD = 3.0
"""The shortest period that is searched, in pixels. Finer ticks cannot be told from aliasing."""

_TILE_STRIDE = 16
# The main lobe of the Hann window ends this many frequency bins from a peak.
_LOBE_RADIUS = 2.0
# The spectral magnitude of a sinusoid with an amplitude of half a grey level in 255.
_QUANTISATION_NOISE = 0.5 / 255 * MAX_LEVEL_VALUE * TILE_SIZE**2 / 8
_MIN_PEAK_RATIO = 1.7


@dataclass(frozen=True, eq=False)
class PeriodicTiles:
    """Tiles that contain parallel, evenly spaced lines.

    Attributes
    ----------
    centres : (n, 2) ndarray
        In image pixels.
    steps : (n, 2) ndarray
        The displacement from one line to the next, in image pixels; accurate to about 15%.
    scores : (n,) ndarray
        Increases with the spectral peak's isolation and with its amplitude.
    """

    centres: Array
    steps: Array
    scores: Array


def find_periodic_tiles(level: PyramidLevel) -> PeriodicTiles:
    """Find the tiles of `level` with a period from `MIN_PERIOD` to `MAX_LEVEL_PERIOD` of its pixels.

    An edge or a single line has power along a whole ray of the spectrum, and parallel lines have it at one
    point of the ray. A frequency is therefore compared with its two neighbours on the ray.
    """
    pixels = level.pixels[..., 0]
    # Tiles overhang the border, because rulers often lie along it, where the window would suppress them.
    pixels = np.pad(pixels, _TILE_STRIDE, mode="edge")
    tiles = sliding_window_view(pixels, (TILE_SIZE, TILE_SIZE))[::_TILE_STRIDE, ::_TILE_STRIDE]
    frequencies, bin_indices, window = _get_frequency_bins()
    peak_ratios, amplitudes = np.empty((2, *tiles.shape[:2]))
    best_bins = np.empty(tiles.shape[:2], int)
    for row, row_tiles in enumerate(tiles):
        spectra = np.abs(fft.rfft2(row_tiles * window)).reshape(len(row_tiles), -1)
        peak, inner, outer = (spectra[:, indices] for indices in bin_indices)
        # The geometric mean cancels the power-law decay of natural images.
        background = np.maximum(np.sqrt(inner * outer), outer)
        ratios = peak / (background + peak.mean(axis=1, keepdims=True) + _QUANTISATION_NOISE)
        peak_ratios[row], best_bins[row] = ratios.max(axis=1), ratios.argmax(axis=1)
        amplitudes[row] = peak[np.arange(len(peak)), best_bins[row]]
    is_periodic = peak_ratios > _MIN_PEAK_RATIO
    scores = np.square(peak_ratios) * np.sqrt(amplitudes)
    best_frequencies = frequencies[best_bins[is_periodic]]
    steps = level.step * TILE_SIZE * best_frequencies / np.square(best_frequencies).sum(axis=1, keepdims=True)
    centres = level.to_image(np.argwhere(is_periodic) * _TILE_STRIDE - 0.5)
    return PeriodicTiles(centres, steps, scores[is_periodic])


@cache
def _get_frequency_bins() -> tuple[Array, Array, Array]:
    """Return the searched (n, 2) frequencies in cycles per tile, their bins and the window.

    The (3, n) bins index a flattened `rfft2`: the frequency itself, and its inner and outer neighbours.
    """
    half = TILE_SIZE // 2
    frequencies = np.mgrid[-half:half, :half].reshape(2, -1).T
    radii = np.hypot(*frequencies.T)
    is_searched = (radii >= TILE_SIZE / MAX_LEVEL_PERIOD) & (radii <= TILE_SIZE / MIN_PERIOD)
    frequencies, radii = frequencies[is_searched], radii[is_searched, None]
    offsets = np.array([0, -_LOBE_RADIUS, _LOBE_RADIUS])[:, None, None]
    bins = np.rint(frequencies * (1 + offsets / radii)).astype(int)
    hann = np.hanning(TILE_SIZE + 1)[:-1].astype(np.float32)
    return frequencies, bins[..., 0] % TILE_SIZE * (half + 1) + bins[..., 1], np.outer(hann, hann)
