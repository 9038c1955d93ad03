"""Photometric augmentation. Training photos tend to share one illumination and focus; new ones may not."""

import numpy as np
from scipy.ndimage import gaussian_filter

from shapefinder.core.runtime.arrays import Array

# Illumination: standard deviations of the log gain of all channels, of each channel, and of the tone curve.
_LOG_GAIN_STD = 0.15
_CHANNEL_LOG_GAIN_STD = 0.05
_TONE_CURVE_STD = 0.2
_MAX_NOISE_STD = 0.01

# Recolouring of the foreground or, otherwise, the background.
_RECOLOUR_PROBABILITY = 0.25
_RECOLOUR_FOREGROUND_PROBABILITY = 0.3
_RECOLOUR_MAGNITUDE = 1.5

# An elliptical shadow or highlight. Radii are fractions of the crop's height and width.
_SHADOW_PROBABILITY = 0.15
_SHADOW_RADIUS_RANGE = (0.1, 0.7)
_SHADOW_SHARPNESS_RANGE = (1, 6)
_SHADOW_OPACITY_RANGE = (0.2, 0.7)

# Blur, blended in along a random linear ramp. Sigmas are fractions of the object's length.
_BLUR_SIGMA_RANGE = (0.005, 0.035)
_BLUR_TRUNCATION_SIGMAS = 2.5
_BLUR_WEIGHT_MEAN = 0.4
_BLUR_WEIGHT_STD = 0.3
# The ramp's slope is in weight per object length.
_BLUR_SLOPE_STD = 3

# Inversion maps an intensity x to this value minus x.
_INVERSION_OFFSET = 1.15
# Changes of lighting between batches of photos.
_LOG_EXPOSURE_STD = 0.2
_LOG_WHITE_BALANCE_STD = 0.2


def jitter_colour(planes: Array, foreground: Array, rng: np.random.Generator) -> Array:
    """Randomise a crop's illumination and noise, and sometimes recolour a region or add a shadow.

    Parameters
    ----------
    planes : (channel_count, rows, columns) ndarray
        Intensities from 0 to 1.
    foreground : (rows, columns) ndarray
        The object's coverage of each pixel, from 0 to 1.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    (channel_count, rows, columns) ndarray
        The augmented intensities, which are not clipped.
    """
    jittered = _jitter_illumination(planes, 1, rng)
    if rng.random() < _RECOLOUR_PROBABILITY:
        region = foreground if rng.random() < _RECOLOUR_FOREGROUND_PROBABILITY else 1 - foreground
        recoloured = _jitter_illumination(planes, _RECOLOUR_MAGNITUDE, rng)[rng.permutation(len(planes))]
        jittered += region * (recoloured - jittered)
    if rng.random() < _SHADOW_PROBABILITY:
        # A shadow (0) or a highlight (1) adds an edge that is not the object's.
        opacity = _sample_shadow_opacity(foreground.shape, rng)
        jittered += opacity * (int(rng.integers(2)) - jittered)
    noise_std = np.float32(_MAX_NOISE_STD * rng.random() ** 2)
    return jittered + noise_std * rng.standard_normal(planes.shape[1:], np.float32)


def _jitter_illumination(planes: Array, magnitude: float, rng: np.random.Generator) -> Array:
    log_gains = rng.normal(0, _LOG_GAIN_STD) + rng.normal(0, _CHANNEL_LOG_GAIN_STD, (len(planes), 1, 1))
    gains = np.exp(magnitude * log_gains).astype(np.float32)
    tone_curvature = np.float32(rng.normal(0, _TONE_CURVE_STD * magnitude))
    return planes * (1 + tone_curvature * (1 - planes)) * gains


def _sample_shadow_opacity(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return the (rows, columns) opacity of a random ellipse with a soft edge."""
    rows, columns = (
        (np.arange(length, dtype=np.float32) - length * rng.random())
        / (length * rng.uniform(*_SHADOW_RADIUS_RANGE))
        for length in shape
    )
    ellipse = np.clip((1 - rows[:, None] ** 2 - columns**2) * rng.uniform(*_SHADOW_SHARPNESS_RANGE), 0, 1)
    return ellipse * rng.uniform(*_SHADOW_OPACITY_RANGE)


def invert_colours(planes: Array, rng: np.random.Generator) -> Array:
    """Invert (channel_count, rows, columns) intensities and shuffle the channels. Values may exceed 1."""
    return np.maximum(_INVERSION_OFFSET - planes, 0)[rng.permutation(len(planes))]


def apply_random_blur(planes: Array, object_length: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Simulate defocus or motion blur that increases towards one edge of a crop.

    Parameters
    ----------
    planes : (channel_count, rows, columns) ndarray
        Intensities from 0 to 1.
    object_length : float
        The length of the object in the crop, in pixels.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    blurred : (channel_count, rows, columns) ndarray
        The augmented intensities.
    sigma_map : (rows, columns) ndarray
        The blur's effective standard deviation at each pixel, in pixels.
    """
    sigmas = object_length * rng.uniform(*_BLUR_SIGMA_RANGE, 2)
    blurred = gaussian_filter(planes, (0, *sigmas), truncate=_BLUR_TRUNCATION_SIGMAS)
    rows, columns = (np.arange(length, dtype=np.float32) - length / 2 for length in planes.shape[1:])
    slope_std = _BLUR_SLOPE_STD / object_length
    row_slope, column_slope, offset = rng.normal(0, [slope_std, slope_std, _BLUR_WEIGHT_STD]).tolist()
    weight = np.clip(_BLUR_WEIGHT_MEAN + offset + row_slope * rows[:, None] + column_slope * columns, 0, 1)
    return planes + weight * (blurred - planes), weight * sigmas.mean()


def sample_lighting_gains(channel_count: int, rng: np.random.Generator) -> Array:
    """Return (channel_count, 1, 1) float32 brightness factors for another exposure and colour of light."""
    log_gains = rng.normal(0, _LOG_EXPOSURE_STD) + rng.normal(
        0, _LOG_WHITE_BALANCE_STD, (channel_count, 1, 1)
    )
    return np.exp(log_gains).astype(np.float32)
