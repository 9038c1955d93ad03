"""Array-like views that read their source only where they are sliced."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shapefinder.core.data.frame_source import Sliceable
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.images.pixels import ChannelStatistics, compute_channel_statistics, convert_to_grey_or_rgb

_RGBA_CHANNEL_COUNT = 4


@dataclass(frozen=True, eq=False)
class NormalizedArray:
    """An array converted to grey or RGB in the same way as the pixels of an image file.

    Non-finite values are filled and transparent pixels are composited over white.

    Attributes
    ----------
    array : array-like
        (rows, columns) or (rows, columns, 1, 3 or 4) pixels; a fourth channel is alpha.
    """

    array: Sliceable

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, columns) or (rows, columns, 3)."""
        rows, columns, *channels = self.array.shape
        return (rows, columns) if channels in ([], [1]) else (rows, columns, 3)

    def __getitem__(self, window: slice | tuple[slice, slice]) -> Array:
        pixels = np.asarray(self.array[window])
        is_whole_image = pixels.shape == tuple(self.array.shape)
        return convert_to_grey_or_rgb(
            pixels,
            has_alpha=pixels.shape[2:] == (_RGBA_CHANNEL_COUNT,),
            get_statistics=None if is_whole_image else lambda: self._statistics,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:, :], dtype, copy=copy)

    @cached_property
    def _statistics(self) -> ChannelStatistics:
        return compute_channel_statistics(lambda window: np.asarray(self.array[window]), self.array.shape)


@dataclass(frozen=True, eq=False)
class CroppedArray:
    """A rectangular region of an array.

    Attributes
    ----------
    array : array-like
        (rows, columns) or (rows, columns, 3) pixels.
    rows, columns : range
        The indices of the region in `array`, ascending.
    """

    array: Sliceable
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, columns) or (rows, columns, 3) of the region."""
        return (len(self.rows), len(self.columns), *self.array.shape[2:])

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        ranges = self.rows[window[0]], self.columns[window[1]]
        return np.asarray(self.array[tuple(slice(axis.start, axis.stop, axis.step) for axis in ranges)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:, :], dtype, copy=copy)
