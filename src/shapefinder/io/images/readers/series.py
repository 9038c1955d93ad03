"""The format-independent description of an image's stored pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from math import prod

from shapefinder.core.runtime.arrays import Array
from shapefinder.io.images.pixel_size import PixelSize

RGBA_SAMPLE_COUNT = 4
_UNLABELLED_AXES = "IQ"
"""tifffile's letters for a plain sequence of pages and for an unknown axis."""

ArrayKey = tuple[int | slice, ...]
"""An index or a slice for each axis of a series."""

ORIENTATION_TAG = 274
"""The number of the orientation tag in both EXIF and TIFF."""


class ColourMode(Enum):
    """The meaning of the stored samples."""

    PLAIN = auto()
    ALPHA = auto()
    """The last sample is opacity."""
    CMYK = auto()
    INVERTED = auto()
    """Zero is white."""
    PALETTE = auto()
    RGB_WITH_EXTRA_SAMPLES = auto()
    """The samples after the third, such as infrared or a saved selection, are not part of the image."""


@dataclass(frozen=True, eq=False)
class ImageSeries:
    """Frames that share a shape and a calibration. A file holds one series or several.

    Attributes
    ----------
    axes : str
        A letter for each axis: Y, X, S for the samples of a colour and C for channels. Any other
        letter is a frame axis, such as T for time and Z for depth.
    shape : tuple of int
        The length of each axis.
    read : callable
        Decodes the stored values at an `ArrayKey`.
    colour_mode : ColourMode
    palette : ndarray of shape (entries, 3) or (entries, 4), or None
        The RGB or RGBA values that the samples index.
    orientation : int
        The EXIF orientation, which `read` does not apply.
    supports_windows : bool
        `read` can decode a window without the rest of the frame.
    pixel_size : PixelSize or None
    read_thumbnail : callable or None
        Returns float32 luma of a given (rows, columns), in formats that can decode at a reduced size.
    read_times : callable
        Returns the seconds since the first frame for each index of the time axis; None if they are unknown.
    warning : str
        What is wrong with a file that is partly readable, to follow its name.
    """

    axes: str
    shape: tuple[int, ...]
    read: Callable[[ArrayKey], Array]
    colour_mode: ColourMode = ColourMode.PLAIN
    palette: Array | None = None
    orientation: int = 1
    supports_windows: bool = False
    pixel_size: PixelSize | None = None
    read_thumbnail: Callable[[tuple[int, int]], Array] | None = None
    read_times: Callable[[], Array | None] = lambda: None
    warning: str = ""

    def get_length(self, axes: str) -> int:
        """Return the product of the lengths of `axes`; an absent axis has length 1."""
        return prod(length for axis, length in zip(self.axes, self.shape, strict=True) if axis in axes)

    @property
    def plane_shape(self) -> tuple[int, int]:
        """(rows, columns) as stored."""
        return self.get_length("Y"), self.get_length("X")

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The lengths of the frame axes."""
        return tuple(length for axis, length in zip(self.axes, self.shape, strict=True) if axis not in "YXSC")

    @property
    def time_axis(self) -> int | None:
        """The index of time in `frame_shape`: the T axis, or else an only, unlabelled frame axis."""
        axes = [axis for axis in self.axes if axis not in "YXSC"]
        long_axes = [index for index, length in enumerate(self.frame_shape) if length > 1]
        for index in long_axes:
            if axes[index] == "T" or (len(long_axes) == 1 and axes[index] in _UNLABELLED_AXES):
                return index
        return None

    @cached_property
    def frame_count(self) -> int:
        """The number of frames, which are indexed with the last frame axis fastest."""
        return prod(self.frame_shape)

    @property
    def channel_count(self) -> int:
        """The number of channels after colour conversion, without alpha."""
        if self.colour_mode in (ColourMode.PALETTE, ColourMode.CMYK, ColourMode.RGB_WITH_EXTRA_SAMPLES):
            return 3
        return self.get_length("SC") - (self.colour_mode is ColourMode.ALPHA)
