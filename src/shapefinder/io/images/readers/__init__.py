"""Readers of the stored pixels of each image format, behind one interface."""

from collections.abc import Sequence
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.discovery import RAW_FORMAT_REASON, VIDEO_SUFFIXES, get_unsupported_reason
from shapefinder.io.images.readers import heif, ome_zarr, pillow, tiff
from shapefinder.io.images.readers.series import ImageSeries

_SIGNATURE_BYTES = 12
_QUICKTIME_ATOMS = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
"""The types that the first box of an MP4 or MOV file may have."""


def open_series(path: Path) -> Sequence[ImageSeries]:
    """Read the header of an image file. The content determines the format, whatever the extension.

    Returns
    -------
    sequence of ImageSeries
        The file's images in order, without thumbnails and reduced resolutions.
    """
    if path.is_dir():
        return ome_zarr.open_zarr(path)
    with path.open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES)
    if not signature:
        raise ShapefinderError("is empty")
    unsupported_reason = get_unsupported_reason(path)
    # Most raw formats are TIFF files, whose first image is a preview of another size than the photo.
    if tiff.is_tiff(signature) and unsupported_reason != RAW_FORMAT_REASON:
        return tiff.open_tiff(path)
    if heif.is_heif(signature):
        return heif.open_heif(path)
    if image_class := pillow.find_image_class(signature):
        return [pillow.open_photo(path, image_class)]
    if unsupported_reason:
        raise ShapefinderError(f"cannot be read ({unsupported_reason})")
    is_avi = signature.startswith(b"RIFF") and signature.endswith(b"AVI ")
    if is_avi or signature[4:8] in _QUICKTIME_ATOMS:
        from shapefinder.io.images.readers.video import open_video

        return [open_video(path, "avi" if is_avi else "mov")]
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise ShapefinderError("is not an MP4, MOV or AVI video, or its header is damaged")
    raise ShapefinderError("is not a JPEG, PNG, BMP, WebP, HEIC or TIFF image, or its header is damaged")
