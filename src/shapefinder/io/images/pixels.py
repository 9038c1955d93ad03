"""Conversion of stored pixel values to the upright grey or RGB image that the detector takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil
from typing import NamedTuple

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

EXIF_ORIENTATIONS = range(1, 9)
"""The eight combinations of a quarter turn and a flip. Orientation 1 is the identity."""

_BLOCK_SIZE_PIXELS = 2048
_MEDIAN_SAMPLE_COUNT = 1_000_000


class _AxisTransform(NamedTuple):
    """A transposition, followed by flips of the transposed axes."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


_AXIS_TRANSFORMS = {
    2: _AxisTransform(flip_columns=True),
    3: _AxisTransform(flip_rows=True, flip_columns=True),
    4: _AxisTransform(flip_rows=True),
    5: _AxisTransform(transpose=True),
    6: _AxisTransform(transpose=True, flip_columns=True),
    7: _AxisTransform(transpose=True, flip_rows=True, flip_columns=True),
    8: _AxisTransform(transpose=True, flip_rows=True),
}


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    """Statistics of each channel's finite values over a whole image.

    Attributes
    ----------
    minimum, median, maximum : ndarray of shape (channels,)
        A channel without a finite value has infinite extremes and a median of 0.
    """

    minimum: Array
    median: Array
    maximum: Array


def apply_exif_orientation(pixels: Array, orientation: int) -> Array:
    """Return a view of stored (rows, columns, ...) `pixels` with the EXIF `orientation` applied."""
    transpose, flip_rows, flip_columns = _get_axis_transform(orientation)
    transposed = pixels.swapaxes(0, 1) if transpose else pixels
    return transposed[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def get_oriented_shape(stored_shape: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Return the (rows, columns) that `apply_exif_orientation` gives for pixels of `stored_shape`."""
    rows, columns = stored_shape
    return (columns, rows) if _get_axis_transform(orientation).transpose else (rows, columns)


def compute_orientation_affine(stored_shape: tuple[int, int], orientation: int) -> Array:
    """Return the coordinate transform that `apply_exif_orientation` performs.

    Parameters
    ----------
    stored_shape : tuple of int
        (rows, columns) before the orientation is applied.
    orientation : int
        An EXIF orientation. Any value outside 2 to 8 is the identity.

    Returns
    -------
    ndarray of shape (3, 3)
        Maps a stored pixel's (row, column, 1) to its coordinates in the oriented image.
    """
    transpose, *is_flipped = _get_axis_transform(orientation)
    affine = np.eye(3)[[1, 0, 2] if transpose else [0, 1, 2]]
    for axis, length in enumerate(get_oriented_shape(stored_shape, orientation)):
        if is_flipped[axis]:
            affine[axis] = (length - 1) * affine[2] - affine[axis]
    return affine


def compute_channel_statistics(
    read_window: Callable[[tuple[slice, slice]], Array], shape: tuple[int, ...]
) -> ChannelStatistics:
    """Compute the statistics of an image block by block, in bounded memory.

    Parameters
    ----------
    read_window : callable
        Returns the (rows, columns[, channels]) pixels for a pair of row and column slices.
    shape : tuple of int
        The image's shape; only rows and columns are used.

    Returns
    -------
    ChannelStatistics
        Exact extremes, and the median of about a million evenly spaced pixels.
    """
    sample_step = ceil(shape[0] * shape[1] / _MEDIAN_SAMPLE_COUNT)
    extremes, samples = [], []
    for top, left in product(range(0, shape[0], _BLOCK_SIZE_PIXELS), range(0, shape[1], _BLOCK_SIZE_PIXELS)):
        window = np.s_[top : top + _BLOCK_SIZE_PIXELS, left : left + _BLOCK_SIZE_PIXELS]
        block = _convert_to_native_dtype(read_window(window))
        channels = [plane.ravel() for plane in np.moveaxis(block, 2, 0)]
        if block.dtype.kind == "f":
            channels = [values[np.isfinite(values)] for values in channels]
        extremes.append(
            [(values.min(), values.max()) if values.size else (np.inf, -np.inf) for values in channels]
        )
        samples.append([values[::sample_step].copy() for values in channels])
    channel_samples = map(np.concatenate, zip(*samples, strict=True))
    medians = [np.median(values) if values.size else 0 for values in channel_samples]
    minima, maxima = np.moveaxis(np.array(extremes, float), 2, 0)
    return ChannelStatistics(minima.min(axis=0), np.array(medians), maxima.max(axis=0))


def convert_to_grey_or_rgb(
    pixels: Array,
    channel: int | None = None,
    *,
    has_alpha: bool = False,
    get_statistics: Callable[[], ChannelStatistics] | None = None,
) -> Array:
    """Convert pixels to grey or RGB. NaN and infinite values take their channel's median.

    Parameters
    ----------
    pixels : ndarray of shape (rows, columns) or (rows, columns, channels)
    channel : int, optional
        The channel to keep, from 0. Required unless there are one or three channels.
    has_alpha : bool
        The last channel is alpha, and the image is composited over white.
    get_statistics : callable, optional
        Returns the statistics of the whole image, if `pixels` is a window of it. It is called only
        if some pixel is non-finite or transparent.

    Returns
    -------
    ndarray of shape (rows, columns) or (rows, columns, 3)
        Contiguous, in the dtype of `pixels`; bool becomes uint8 and float16 becomes float32.
    """
    original = pixels = _convert_to_native_dtype(pixels)
    if get_statistics is None:
        get_statistics = cache(lambda: compute_channel_statistics(original.__getitem__, original.shape))
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
        pixels = np.where(is_finite, pixels, get_statistics().median.astype(pixels.dtype))
    if has_alpha:
        pixels = _composite_over_white(pixels[..., :-1], pixels[..., -1:], get_statistics)
    check_channel(channel, pixels.shape[2])
    if channel is not None or pixels.shape[2] == 1:
        pixels = pixels[..., channel or 0]
    return np.ascontiguousarray(pixels)


def is_grey_or_rgb(channel_count: int) -> bool:
    """Return whether an image with `channel_count` channels can be read without selecting one."""
    return channel_count in (1, 3)


def check_channel(channel: int | None, channel_count: int) -> None:
    """Raise ShapefinderError if `channel` is out of range, or is None where one must be selected."""
    if channel is None and not is_grey_or_rgb(channel_count):
        raise ShapefinderError(
            f"has {channel_count} channels: choose one, from 0 to {channel_count - 1} (--channel)"
        )
    if channel is not None and not 0 <= channel < channel_count:
        raise ShapefinderError(f"has no channel {channel}: its channels are 0 to {channel_count - 1}")


def convert_cmyk_to_rgb(cmyk: Array) -> Array:
    """Convert unsigned (..., 4) CMYK values to (..., 3) RGB of the same dtype, without a colour profile."""
    max_value = np.iinfo(cmyk.dtype).max
    intensities = (max_value - cmyk[..., :3]) * ((max_value - cmyk[..., 3:4]) / np.float32(max_value))
    rgb: Array = intensities.round().astype(cmyk.dtype)
    return rgb


def _get_axis_transform(orientation: int) -> _AxisTransform:
    return _AXIS_TRANSFORMS.get(orientation, _AxisTransform())


def _convert_to_native_dtype(pixels: Array) -> Array:
    """Return (rows, columns, channels) pixels in native byte order and a dtype that the kernels accept."""
    if pixels.dtype.kind not in "buif":
        raise ShapefinderError(f"pixels have dtype {pixels.dtype}; expected bool, integer or float")
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(255)
    elif pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    return np.atleast_3d(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _composite_over_white(
    colour: Array, alpha: Array, get_statistics: Callable[[], ChannelStatistics]
) -> Array:
    if not alpha.size or (alpha.dtype.kind != "f" and alpha.min() == np.iinfo(alpha.dtype).max):
        return colour
    statistics = get_statistics()
    # A constant alpha channel, even one of zeros, is padding and hides nothing.
    if statistics.minimum[-1] >= statistics.maximum[-1]:
        return colour
    white = 255 if colour.dtype == np.uint8 else float(statistics.maximum.max())
    opacity = alpha / np.float32(statistics.maximum[-1])
    blended = colour * opacity + white * (1 - opacity)
    composite: Array = (blended if colour.dtype.kind == "f" else blended.round()).astype(colour.dtype)
    return composite
