"""The one image loader, so that the widgets, training and batch detection all see the same pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.images import pixels
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.readers import open_series
from shapefinder.io.images.readers.series import RGBA_SAMPLE_COUNT, ColourMode, ImageSeries
from shapefinder.io.limits import MAX_FRAMES, MAX_MASK_PIXELS, MAX_PIXELS, MAX_TILED_PIXELS, check_limit

MIN_IMAGE_SIDE = 8
DAMAGED_IMAGE_MESSAGE = "is a damaged or truncated image"

_NO_FINITE_VALUE_MESSAGE = "every pixel is NaN or infinite"
_FULL_SLICE = slice(None)


def read_image(path: PathName, frame: int | None = None, channel: int | None = None) -> Array:
    """Read one frame of an image file, with its EXIF orientation applied.

    Parameters
    ----------
    path : str or path-like
    frame : int, optional
        The frame index, from 0. The default is the first frame.
    channel : int, optional
        The channel index, from 0. Required unless the image has one or three channels.

    Returns
    -------
    ndarray of shape (rows, columns) or (rows, columns, 3)
        Grey or RGB pixels in the file's dtype.
    """
    return np.asarray(open_image(path, frame, channel))


def open_image(path: PathName, frame: int | None = None, channel: int | None = None) -> "LazyImage":
    """Return the image of `read_image` as an array-like that is decoded only where it is sliced."""
    series, series_frame = _locate_frame(path, frame)
    with add_path_to_errors(path):
        rows, columns = series.plane_shape
        if min(rows, columns) < MIN_IMAGE_SIDE:
            raise ShapefinderError(
                f"is too small: {columns} x {rows} pixels; expected at least {MIN_IMAGE_SIDE} on each side"
            )
        pixels.check_channel(channel, series.channel_count)
    return LazyImage(Path(path), series, series_frame, channel)


def read_labels(path: PathName, frame: int | None = None) -> Array:
    """Read the (rows, columns, samples) stored values of a frame: oriented, but with no palette applied."""
    series, series_frame = _locate_frame(path, frame)
    with add_path_to_errors(path, DAMAGED_IMAGE_MESSAGE):
        check_limit(prod(series.plane_shape), MAX_MASK_PIXELS, "pixels in a label image")
        labels = _read_stored_values(series, series_frame, (_FULL_SLICE, _FULL_SLICE))
        return pixels.apply_exif_orientation(labels, series.orientation)


def read_image_shape(path: PathName, frame: int | None = None) -> tuple[int, int]:
    """Return the (rows, columns) of a frame after EXIF rotation, from the header alone."""
    series, _ = _locate_frame(path, frame)
    return pixels.get_oriented_shape(series.plane_shape, series.orientation)


def count_frames(path: PathName) -> int:
    """Return the number of frames in all series of the file; 1 for a photo."""
    return sum(series.frame_count for series in _read_header(path))


def count_channels(path: PathName, frame: int | None = None) -> int:
    """Return the number of channels that can be selected in a frame: 1 for grey and 3 for RGB."""
    return _locate_frame(path, frame)[0].channel_count


def list_channel_counts(path: PathName) -> list[int]:
    """Return `count_channels` for each frame of the file."""
    return [count for series in _read_header(path) for count in [series.channel_count] * series.frame_count]


def read_hyperstack_shape(path: PathName) -> tuple[int, int, int]:
    """Return the lengths of the time, depth and channel axes of the file's first series."""
    series = _read_header(path)[0]
    return series.get_length("T"), series.get_length("Z"), series.get_length("C")


def read_pixel_size(path: PathName, frame: int | None = None) -> PixelSize | None:
    """Return the pixel size of a frame, if the file's microscopy metadata state one."""
    return _locate_frame(path, frame)[0].pixel_size


def read_frame_time(path: PathName, frame: int | None = None) -> float | None:
    """Return the seconds from the first frame of a video or time series to `frame`, if they are known."""
    series, series_frame = _locate_frame(path, frame)
    with add_path_to_errors(path, DAMAGED_IMAGE_MESSAGE):
        if series.time_axis is None or (times := series.read_times()) is None:
            return None
        return float(times[np.unravel_index(series_frame, series.frame_shape)[series.time_axis]])


def read_frame_times(path: PathName) -> Array:
    """Return `read_frame_time` for each frame of the file, with NaN where it is unknown."""
    all_times = []
    for series in _read_header(path):
        times = np.full(series.frame_shape, np.nan)
        with add_path_to_errors(path, DAMAGED_IMAGE_MESSAGE):
            if series.time_axis is not None and (axis_times := series.read_times()) is not None:
                np.moveaxis(times, series.time_axis, -1)[:] = axis_times
        all_times.append(times.ravel())
    return np.concatenate(all_times)


def list_time_axes(path: PathName) -> list[range]:
    """Return the frame indices of each time series in the file: one for each series and depth."""
    time_axes, first_frame = [], 0
    for series in _read_header(path):
        if (axis := series.time_axis) is not None:
            step = prod(series.frame_shape[axis + 1 :])
            starts = np.arange(series.frame_count).reshape(series.frame_shape).take(0, axis) + first_frame
            length = series.frame_shape[axis]
            time_axes += [range(start, start + length * step, step) for start in np.ravel(starts).tolist()]
        first_frame += series.frame_count
    return time_axes


def read_warning(path: PathName) -> str:
    """Return what is wrong with a partly readable file, to follow its name; empty if nothing is."""
    return _read_header(path)[0].warning


def read_orientation_transform(path: PathName) -> Array:
    """Return the coordinate transform of the file's EXIF orientation.

    napari's built-in reader and ImageJ ignore the orientation, so their coordinates need this transform.

    Returns
    -------
    ndarray of shape (3, 3)
        Maps (row, column, 1) in the stored pixels to the image that `read_image` returns.
    """
    series = _read_header(path)[0]
    return pixels.compute_orientation_affine(series.plane_shape, series.orientation)


@dataclass(frozen=True, eq=False)
class LazyImage:
    """An array-like grey or RGB image. Slicing a TIFF or Zarr image reads that window alone.

    Attributes
    ----------
    path : Path
    series : ImageSeries
    frame : int
        The frame's index within `series`.
    channel : int or None
    """

    path: Path
    series: ImageSeries
    frame: int
    channel: int | None
    _statistics_lock: Lock = field(default_factory=Lock, init=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, columns) or (rows, columns, 3)."""
        plane_shape = pixels.get_oriented_shape(self.series.plane_shape, self.series.orientation)
        return (*plane_shape, 3) if self.channel is None and self.series.channel_count == 3 else plane_shape

    @property
    def ndim(self) -> int:
        """2 for grey and 3 for RGB."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return prod(self.shape)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the decoded pixels."""
        return self[:0, :0].dtype

    def __getitem__(self, key: Any) -> Array:
        indices = key if isinstance(key, tuple) else (key,)
        rows, columns, *channels = (*indices, _FULL_SLICE) if len(indices) == 1 else indices
        is_window = all(isinstance(index, slice) and (index.step or 1) > 0 for index in (rows, columns))
        if is_window and self.series.supports_windows and self.series.orientation == 1:
            return self._read_window(rows, columns)[:, :, *channels]
        selection: Array = self._load_pixels()[key]
        return selection

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._load_pixels(), dtype, copy=copy)

    def _load_pixels(self) -> Array:
        # Not a cached_property, whose lock in Python 3.11 would let only one thread decode at a time.
        if "_pixels" not in self.__dict__:
            self.__dict__["_pixels"] = self._read_window(_FULL_SLICE, _FULL_SLICE)
        image: Array = self.__dict__["_pixels"]
        return image

    def _read_window(self, rows: slice, columns: slice) -> Array:
        series = self.series
        with add_path_to_errors(self.path, DAMAGED_IMAGE_MESSAGE):
            values = _read_intensities(series, self.frame, self._planar_channel, (rows, columns))
            is_whole_image = values.shape[:2] == series.plane_shape
            if is_whole_image and values.dtype.kind == "f" and not np.isfinite(values).any():
                raise ShapefinderError(_NO_FINITE_VALUE_MESSAGE)
            has_rgba_palette = series.palette is not None and values.shape[2] == RGBA_SAMPLE_COUNT
            return pixels.convert_to_grey_or_rgb(
                pixels.apply_exif_orientation(values, series.orientation),
                self.channel if self._planar_channel is None else None,
                has_alpha=series.colour_mode is ColourMode.ALPHA or has_rgba_palette,
                get_statistics=None if is_whole_image else self._get_statistics,
            )

    @property
    def _planar_channel(self) -> int | None:
        """The selected channel, if it can be read without the others."""
        is_planar = self.series.colour_mode is ColourMode.PLAIN and self.series.get_length("S") == 1
        return self.channel if is_planar else None

    def _get_statistics(self) -> pixels.ChannelStatistics:
        # Threads that read other tiles wait for the first, or each would scan the whole image.
        with self._statistics_lock:
            return _compute_frame_statistics(self.series, self.frame, self._planar_channel)


@lru_cache(maxsize=8)
def _compute_frame_statistics(
    series: ImageSeries, frame: int, channel: int | None
) -> pixels.ChannelStatistics:
    read_window = partial(_read_intensities, series, frame, channel)
    statistics = pixels.compute_channel_statistics(read_window, series.plane_shape)
    if np.isinf(statistics.maximum).all():
        raise ShapefinderError(_NO_FINITE_VALUE_MESSAGE)
    return statistics


def _read_header(path: PathName) -> Sequence[ImageSeries]:
    with add_path_to_errors(path, DAMAGED_IMAGE_MESSAGE):
        all_series = open_series(Path(path))
        frame_count = sum(series.frame_count for series in all_series)
        if not frame_count:
            raise ShapefinderError("is truncated or holds no image")
        check_limit(frame_count, MAX_FRAMES, "frames")
        return all_series


def _locate_frame(path: PathName, frame: int | None) -> tuple[ImageSeries, int]:
    """Return the series that holds the file's `frame`, and the frame's index within it."""
    first_frame, frame = 0, frame or 0
    with add_path_to_errors(path):
        for series in _read_header(path):
            if 0 <= frame - first_frame < series.frame_count:
                check_limit(prod(series.plane_shape), MAX_TILED_PIXELS, "pixels")
                return series, frame - first_frame
            first_frame += series.frame_count
        raise ShapefinderError(f"has no frame {frame}: its frames are 0 to {first_frame - 1}")


def _read_intensities(
    series: ImageSeries, frame: int, channel: int | None, window: tuple[slice, slice]
) -> Array:
    """Read a window as (rows, columns, samples) intensities, with any alpha as the last sample."""
    values = _read_stored_values(series, frame, window, channel)
    if series.palette is not None:
        values = series.palette[values[..., 0].astype(np.intp)]
    elif series.colour_mode is ColourMode.CMYK:
        values = pixels.convert_cmyk_to_rgb(values)
    elif series.colour_mode is ColourMode.INVERTED:
        values = -values if values.dtype.kind == "f" else ~values
    elif series.colour_mode is ColourMode.RGB_WITH_EXTRA_SAMPLES:
        values = values[..., :3]
    return values


def _read_stored_values(
    series: ImageSeries, frame: int, window: tuple[slice, slice], channel: int | None = None
) -> Array:
    """Read a window as (rows, columns, samples) stored values."""
    row_count, column_count = (
        len(range(length)[index]) for length, index in zip(series.plane_shape, window, strict=True)
    )
    sample_count = series.get_length("SC") if channel is None else 1
    # The limit assumes RGBA; further samples count as further pixels.
    pixel_count = row_count * column_count * max(sample_count, RGBA_SAMPLE_COUNT) // RGBA_SAMPLE_COUNT
    check_limit(pixel_count, MAX_PIXELS, "pixels at once")

    channels = _FULL_SLICE if channel is None else slice(channel, channel + 1)
    slices = {"Y": window[0], "X": window[1], "S": _FULL_SLICE, "C": channels}
    frame_indices = iter(np.unravel_index(frame, series.frame_shape))
    key = tuple(slices[axis] if axis in slices else int(next(frame_indices)) for axis in series.axes)
    sliced_axes = [axis for axis in series.axes if axis in slices]
    values = np.moveaxis(series.read(key), (sliced_axes.index("Y"), sliced_axes.index("X")), (0, 1))
    return values.reshape(row_count, column_count, sample_count)
