"""The formats that `run_export` writes: those of annotation files, and two that only clips have."""

from shapefinder.io.errors import PathName
from shapefinder.io.formats.registry import OUTPUT_FORMATS, FileFormat, get_output_format

CLIP_FORMATS = (
    FileFormat("video", "Overlay video", suffixes=(".mp4",)),
    FileFormat("paths", "Plot of paths", suffixes=(".svg", ".pdf", ".png"), needs_photo_shapes=False),
)
EXPORT_FORMATS = (*OUTPUT_FORMATS, *CLIP_FORMATS)
STREAMED_FORMAT_NAMES = ("table", "deeplabcut", *(file_format.name for file_format in CLIP_FORMATS))
"""The formats whose tracks are written a frame at a time."""


def get_export_format(path: PathName, name: str | None = None) -> FileFormat:
    """Return the one of `EXPORT_FORMATS` called `name`, or else the one for the extension of `path`."""
    return get_output_format(path, name, EXPORT_FORMATS)
