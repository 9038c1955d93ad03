"""TIFF files, including ImageJ hyperstacks, OME-TIFF and whole slides."""

import logging
import re
from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.readers.series import ORIENTATION_TAG, ArrayKey, ColourMode, ImageSeries
from shapefinder.io.images.readers.tiff_metadata import read_pixel_sizes, read_series_times
from shapefinder.io.limits import MAX_PIXELS, check_limit

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_AUXILIARY_SERIES_NAME = re.compile(r"(?i)(thumbnail|label|macro|overview|map)( image)?")
_MAX_THUMBNAIL_SIDE = 256
_MIN_THUMBNAIL_REDUCTION = 4
_MAX_LOOKUP_TABLE_STEP = 8 * 256
"""The largest median difference between consecutive 16-bit colours of a continuous lookup table."""
_NULL_HANDLER = logging.NullHandler()


def is_tiff(signature: bytes) -> bool:
    """Return whether a file that starts with `signature` is TIFF or BigTIFF."""
    return signature.startswith(_SIGNATURES)


def open_tiff(path: Path) -> tuple[ImageSeries, ...]:
    """Return the file's series, without thumbnails, masks and slide labels."""
    status = path.stat()
    return _open_tiff_version(path.resolve(), (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=8)
def _open_tiff_version(path: Path, version: tuple[int, ...]) -> tuple[ImageSeries, ...]:
    """Cached for each `version` of the file, or every frame of a stack would parse all its pages."""
    from tifffile import TiffFile

    # Without a handler, logging's last resort prints tifffile's warnings above our one-line error.
    logging.getLogger("tifffile").addHandler(_NULL_HANDLER)
    lock = Lock()
    with TiffFile(path) as tiff:
        all_times = read_series_times(tiff)
        return tuple(
            ImageSeries(
                series.axes,
                series.shape,
                _make_read_function(path, tiff, series, lock),
                *_read_colour_mode(tiff, series.keyframe),
                orientation=int(series.keyframe.tags.valueof(ORIENTATION_TAG, 1)),
                supports_windows=True,
                pixel_size=pixel_size,
                read_times=partial(all_times.__getitem__, index),
            )
            for index, (series, pixel_size) in enumerate(
                zip(tiff.series, read_pixel_sizes(tiff), strict=True)
            )
            if series is tiff.series[0] or not _is_auxiliary(series, tiff.series[0])
        )


def _is_auxiliary(series: Any, first_series: Any) -> bool:
    """Return whether `series` is a preview, a mask or a slide's label, and so not a frame."""
    page, first_page = series.keyframe, first_series.keyframe
    if page.is_reduced or page.is_mask or _AUXILIARY_SERIES_NAME.fullmatch(series.name):
        return True
    # Camera software appends thumbnails without flagging them.
    side, first_side = (max(item.imagelength, item.imagewidth) for item in (page, first_page))
    max_side = min(_MAX_THUMBNAIL_SIDE, first_side / _MIN_THUMBNAIL_REDUCTION)
    return bool(series.kind == "generic" and side <= max_side)


def _make_read_function(path: Path, tiff: Any, series: Any, lock: Lock) -> Callable[[ArrayKey], Array]:
    """Return the `read` function of `series`. `lock` guards the file handle that all series share."""
    page = series.keyframe
    data_offset = None if series.is_multifile else series.dataoffset
    is_plane_missing = _find_missing_planes(series)

    def read(key: ArrayKey) -> Array:
        if is_plane_missing[key[: is_plane_missing.ndim]].any():
            raise ShapefinderError(
                "lacks a plane that its OME metadata list: a file of the set may be missing"
            )
        if data_offset is not None:
            # Mapped again for each tile, so that the touched pages do not accumulate in the process.
            stored_dtype = series.dtype.newbyteorder(tiff.byteorder)
            return np.array(np.memmap(path, stored_dtype, "r", data_offset, series.shape)[key])
        check_limit(prod(page.chunks) // page.samplesperpixel, MAX_PIXELS, "pixels in one strip")
        with lock:
            tiff.filehandle.open()
            try:
                if all(index == slice(None) for index in key):
                    return np.asarray(series.asarray(maxworkers=1))
                import zarr

                with series.aszarr(level=0) as store:
                    return np.asarray(zarr.open_array(store, mode="r")[key])
            finally:
                tiff.close()

    return read


def _find_missing_planes(series: Any) -> Array:
    """Return a mask over the leading axes of `series`. tifffile would read a missing plane as zeros."""
    leading_shape = series.shape[: series.ndim - series.keyframe.ndim]
    if series.kind != "ome" or len(series) != prod(leading_shape):
        return np.array(False)
    return np.array([page is None for page in series]).reshape(leading_shape)


def _read_colour_mode(tiff: Any, page: Any) -> tuple[ColourMode, Array | None]:
    """Return the colour mode of `page`, and its (entries, 3) palette if it has one."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T
        # ImageJ stores the display colours of a grey image in the same tag; its values are the data.
        is_grey = tiff.is_imagej and _is_continuous(palette)
        return (ColourMode.PLAIN, None) if is_grey else (ColourMode.PALETTE, palette)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return ColourMode.CMYK, None
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return ColourMode.INVERTED, None
    if tuple(page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return ColourMode.ALPHA, None
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel > 3:
        return ColourMode.RGB_WITH_EXTRA_SAMPLES, None
    return ColourMode.PLAIN, None


def _is_continuous(palette: Array) -> bool:
    """Return whether the (entries, 3) `palette` is a lookup table for intensities, not a list of colours."""
    steps = np.abs(np.diff(palette.astype(np.int64), axis=0)).max(axis=1)
    # A palette of few colours is padded with a constant.
    used_steps = np.trim_zeros(steps, "b")
    return not used_steps.size or bool(np.median(used_steps) <= _MAX_LOOKUP_TABLE_STEP)
