"""Small grey versions of frames, read with as little decoding as the format allows."""

from itertools import product
from math import prod

import numpy as np
from PIL import Image

from shapefinder.core.data.frame_source import FrameSource, Sliceable
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.images.pixels import apply_exif_orientation, get_oriented_shape
from shapefinder.io.images.reading import DAMAGED_IMAGE_MESSAGE, LazyImage

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
"""ITU-R BT.601, as in JPEG, so that a JPEG's luma channel equals the grey of its RGB pixels."""
_MAX_AVERAGED_PIXELS = 100_000_000
"""A larger tiled or lazy image is sampled, because reading all of a slide takes minutes."""
_SAMPLE_WINDOW_PIXELS = 32
_STRIP_ROWS = 256


def read_thumbnail(source: FrameSource, shape: tuple[int, int]) -> Array:
    """Return a reduced grey image of a whole frame.

    Parameters
    ----------
    source : FrameSource
    shape : tuple of int
        The thumbnail's (rows, columns). Its aspect ratio need not be that of the frame.

    Returns
    -------
    ndarray of float32
        The intensities in the frame's own range, low-pass filtered with a triangular kernel.
    """
    pixels = source.open()
    if isinstance(pixels, LazyImage) and pixels.channel is None and pixels.series.read_thumbnail:
        orientation = pixels.series.orientation
        with add_path_to_errors(pixels.path, DAMAGED_IMAGE_MESSAGE):
            thumbnail = pixels.series.read_thumbnail(get_oriented_shape(shape, orientation))
        return np.ascontiguousarray(apply_exif_orientation(thumbnail, orientation))
    is_lazy = pixels.series.supports_windows if isinstance(pixels, LazyImage) else True
    if is_lazy and prod(pixels.shape[:2]) > _MAX_AVERAGED_PIXELS:
        return _sample_windows(pixels, shape)
    # Reduced strip by strip, so that no full-size float copy is held.
    image = np.asarray(pixels)
    strips = (_convert_to_grey(image[top : top + _STRIP_ROWS]) for top in range(0, len(image), _STRIP_ROWS))
    return _resize(np.vstack([_resize(strip, (len(strip), shape[1])) for strip in strips]), shape)


def _convert_to_grey(pixels: Array) -> Array:
    values = pixels.astype(np.float32)
    return values if values.ndim == 2 else values[..., :3] @ _LUMA_WEIGHTS


def _resize(grey: Array, shape: tuple[int, int]) -> Array:
    return np.array(Image.fromarray(grey).resize(shape[::-1], Image.Resampling.BILINEAR))


def _sample_windows(pixels: Sliceable, shape: tuple[int, int]) -> Array:
    """Return the mean of a small window at the centre of each thumbnail pixel."""
    starts = [
        np.maximum((np.arange(count) + 0.5) * length / count - _SAMPLE_WINDOW_PIXELS / 2, 0).astype(int)
        for count, length in zip(shape, pixels.shape[:2], strict=True)
    ]
    windows = (
        pixels[top : top + _SAMPLE_WINDOW_PIXELS, left : left + _SAMPLE_WINDOW_PIXELS]
        for top, left in product(*starts)
    )
    return np.array([_convert_to_grey(np.asarray(window)).mean() for window in windows]).reshape(shape)
