"""Estimation of the pixel values of black and white, robust to hot pixels and to a camera's dark level."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from shapefinder.core.runtime.arrays import Array

# A pixel is hot if it exceeds the brightest 2 x 2 block's minimum by this factor.
_HOT_PIXEL_FACTOR = 1.5
# The shadow level is this quantile of a regular sample of the pixels, so that dead pixels do not set it.
_SHADOW_QUANTILE = 0.001
_SHADOW_SAMPLE_COUNT = 50_000
# As a fraction of white. Without a bound, the noise of an empty image would be stretched to full contrast.
_MAX_DARK_LEVEL = 0.5


@dataclass(frozen=True)
class IntensityLevels:
    """Pixel values that summarize an image or a tile.

    Attributes
    ----------
    minimum : float
    shadow : float
        The value of the darkest region.
    white : float
        The maximum, without hot pixels.
    """

    minimum: float
    shadow: float
    white: float

    @classmethod
    def from_pixels(cls, pixels: Array) -> "IntensityLevels":
        """Measure finite (rows, columns) or (rows, columns, channels) pixels."""
        stride = ceil(sqrt(pixels.shape[0] * pixels.shape[1] / _SHADOW_SAMPLE_COUNT))
        shadow = np.quantile(pixels[::stride, ::stride], _SHADOW_QUANTILE, method="lower")
        return cls(float(pixels.min()), float(shadow), estimate_white_level(pixels))

    @classmethod
    def merge(cls, tiles: Sequence["IntensityLevels"]) -> "IntensityLevels":
        """Return the levels of an image from those of its tiles."""
        return cls(
            min(tile.minimum for tile in tiles),
            min(tile.shadow for tile in tiles),
            max(tile.white for tile in tiles),
        )

    @property
    def shadow_ratio(self) -> float:
        """The shadow level as a fraction of white, from 0 to 1. Black is 0, or a negative minimum."""
        black = min(self.minimum, 0)
        return min((self.shadow - black) / (self.white - black), 1) if self.white > black else 0.0

    def compute_range(self, max_shadow_ratio: float) -> tuple[float, float]:
        """Return the values of black and white, with black raised until `max_shadow_ratio` is met."""
        black = min(self.minimum, 0)
        if self.shadow_ratio > max_shadow_ratio:
            dark_level = (self.shadow_ratio - max_shadow_ratio) / (1 - max_shadow_ratio)
            black += min(dark_level, _MAX_DARK_LEVEL) * (self.white - black)
        return black, self.white


def estimate_white_level(pixels: Array) -> float:
    """Return the maximum of finite (rows, columns) or (rows, columns, channels) pixels, without hot ones."""
    peak_index = np.unravel_index(pixels.argmax(), pixels.shape)
    maximum, row = float(pixels[peak_index]), int(peak_index[0])
    # Testing the maximum's own rows first avoids the erosion of nearly every image.
    if min(pixels.shape[:2]) < 2 or maximum <= _compute_hot_threshold(pixels[max(row - 1, 0) : row + 2]):
        return maximum
    threshold = _compute_hot_threshold(pixels)
    # With nothing but isolated pixels on black, those pixels are the signal.
    return float(pixels[pixels <= threshold].max()) if threshold > 0 else maximum


def _compute_hot_threshold(pixels: Array) -> float:
    row_minima = np.minimum(pixels[:-1], pixels[1:])
    return _HOT_PIXEL_FACTOR * float(np.minimum(row_minima[:, :-1], row_minima[:, 1:]).max())
