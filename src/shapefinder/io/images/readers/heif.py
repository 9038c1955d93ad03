"""HEIC and other HEIF files."""

from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.io.images.readers.series import ArrayKey, ColourMode, ImageSeries
from shapefinder.io.limits import MAX_PIXELS, check_limit

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def is_heif(signature: bytes) -> bool:
    """Return whether a file that starts with the 12 bytes `signature` is HEIF."""
    return signature[4:8] == b"ftyp" and signature[8:12] in _HEIF_BRANDS


def open_heif(path: Path) -> list[ImageSeries]:
    """Return a series for each top-level image.

    libheif applies the container's rotation and mirroring. The EXIF orientation only restates them,
    so applying it too would rotate the image twice.
    """
    return [_describe_image(path, index, image) for index, image in enumerate(_open_container(path))]


def _open_container(path: Path) -> Any:
    import pillow_heif

    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False)


def _describe_image(path: Path, index: int, image: Any) -> ImageSeries:
    width, height = image.size
    check_limit(width * height, MAX_PIXELS, "pixels")
    # A mode is the letters of the samples, then any bit depth, as in "RGBA;16".
    sample_count = len(image.mode.partition(";")[0])

    def read(key: ArrayKey) -> Array:
        return np.atleast_3d(np.array(_open_container(path)[index]))[key]

    colour_mode = ColourMode.ALPHA if image.has_alpha else ColourMode.PLAIN
    return ImageSeries("YXS", (height, width, sample_count), read, colour_mode)
