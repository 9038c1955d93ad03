"""Image files as frame sources."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.io.discovery import JPEG_SUFFIXES, VIDEO_SUFFIXES
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.pixels import is_grey_or_rgb
from shapefinder.io.images.reading import (
    LazyImage,
    list_channel_counts,
    open_image,
    read_frame_time,
    read_image_shape,
    read_pixel_size,
    read_warning,
)

_SINGLE_FRAME_SUFFIXES = (*JPEG_SUFFIXES, ".bmp")


@dataclass(frozen=True, eq=False, kw_only=True)
class FileFrame(FrameSource):
    """A frame of an image or video file.

    Attributes
    ----------
    path : Path
    channel : int or None
        The channel to read, from 0. None reads a grey or RGB image as it is.
    """

    path: Path
    channel: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns) after EXIF rotation, from the file's header."""
        return read_image_shape(self.path, self.frame)

    def open(self) -> LazyImage:
        """Return the pixels, which are decoded when they are sliced."""
        return open_image(self.path, self.frame, self.channel)

    def read_pixel_size(self) -> PixelSize | None:
        """Return the pixel size in OME-TIFF, ImageJ or OME-Zarr metadata, if there is one."""
        return read_pixel_size(self.path, self.frame)

    def read_scale(self) -> Scale | None:
        """Return the scale in the metadata. Non-square pixels and print resolutions give None."""
        pixel_size = self.read_pixel_size()
        return pixel_size.to_scale() if pixel_size else None

    def read_time(self) -> float | None:
        """Return the seconds since the first frame, from a video's timestamps or a stack's metadata."""
        return None if self.frame is None else read_frame_time(self.path, self.frame)


def list_file_frames(
    path: Path, name: str, channel: int | None = None, *, default_channel: int | None = None
) -> list[FileFrame]:
    """List the frames of an image file without decoding any pixel.

    Parameters
    ----------
    path : Path
        The file. JPEG and BMP files are not opened, which saves a large directory thousands of reads.
    name : str
        The `name` of each frame.
    channel : int, optional
        The channel to read, from 0.
    default_channel : int, optional
        The channel to read if `channel` is None and a frame is neither grey nor RGB.

    Returns
    -------
    list of FileFrame
        The frames of all series in order. A file with one frame gives `frame=None`, and so does an
        unreadable file, whose error is raised when the frame is opened.
    """
    try:
        channel_counts = [1] if path.suffix.lower() in _SINGLE_FRAME_SUFFIXES else list_channel_counts(path)
    except ShapefinderError:
        channel_counts = [1]
    return [
        FileFrame(
            name=name,
            frame=index if len(channel_counts) > 1 else None,
            path=path,
            channel=default_channel if channel is None and not is_grey_or_rgb(channel_count) else channel,
        )
        for index, channel_count in enumerate(channel_counts)
    ]


def describe_truncated_videos(paths: Iterable[Path]) -> list[str]:
    """Return a line for each of `paths` that is a video of which only the first frames can be read."""
    lines = []
    for path in dict.fromkeys(paths):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            with suppress(FileError):  # An unreadable file is reported when its frame is opened.
                if warning := read_warning(path):
                    lines.append(f"{path.name} {warning}.")
    return lines


def get_frame_source(photo: Photo, channel: int | None = None) -> FrameSource:
    """Return the pixels of `photo`: its `source`, or else `channel` of the file at its `path`."""
    return photo.source or FileFrame(
        name=photo.path.name, frame=photo.frame, path=photo.path, channel=channel
    )
