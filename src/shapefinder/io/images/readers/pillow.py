"""JPEG, PNG, BMP and WebP files."""

import re
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.readers.series import ORIENTATION_TAG, ArrayKey, ColourMode, ImageSeries
from shapefinder.io.limits import MAX_PIXELS, check_limit

_IMAGE_CLASSES: dict[bytes, type[ImageFile]] = {
    rb"\xff\xd8\xff": JpegImageFile,
    rb"\x89PNG": PngImageFile,
    rb"BM": BmpImageFile,
    rb"(?s)RIFF....WEBP": WebPImageFile,
}
_COLOUR_MODES = {
    "P": ColourMode.PALETTE,
    "CMYK": ColourMode.CMYK,
    "LA": ColourMode.ALPHA,
    "RGBA": ColourMode.ALPHA,
}
_PALETTE_SIZE = 256
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_OVERSAMPLING = 6
"""The fewest decoded pixels for each pixel of a thumbnail, along each axis."""
_PIXEL_LIMIT_LOCK = Lock()


def find_image_class(signature: bytes) -> type[ImageFile] | None:
    """Return the Pillow class for a file that starts with `signature`, if it is one of these formats."""
    return next((cls for pattern, cls in _IMAGE_CLASSES.items() if re.match(pattern, signature)), None)


def _open_image(path: Path, image_class: type[ImageFile]) -> ImageFile:
    """Open a file of `image_class` under `MAX_PIXELS`, since Pillow's limit is below what cameras produce."""
    # Pillow's limit is a process-wide setting, so it is raised only while the header is parsed.
    with _PIXEL_LIMIT_LOCK:
        pillow_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return image_class(path)
        except Image.DecompressionBombError:
            raise ShapefinderError(f"has more pixels than the limit of {MAX_PIXELS:,}") from None
        finally:
            Image.MAX_IMAGE_PIXELS = pillow_limit


def open_photo(path: Path, image_class: type[ImageFile]) -> ImageSeries:
    """Read the header of a file of `image_class`. An animated PNG or WebP has several frames."""
    with _open_image(path, image_class) as image:
        header_end = image.fp.tell() if image.fp else 0
        # The base class's method, because the PNG override decodes the image to find trailing EXIF.
        orientation = Image.Image.getexif(image).get(ORIENTATION_TAG, 1)
        mode, sample_count = image.mode, len(image.getbands())
        frame_count = getattr(image, "n_frames", 1)
        shape = (frame_count, image.height, image.width, sample_count)
        palette = _read_palette(image) if mode == "P" else None
    check_limit(image.height * image.width, MAX_PIXELS, "pixels")
    is_plain_jpeg = image_class is JpegImageFile and mode in ("L", "RGB")

    def decode_frame(frame: int) -> Array:
        if is_plain_jpeg:
            return _decode_jpeg(path.read_bytes(), header_end)
        if image_class is PngImageFile and sample_count > 1 and frame_count == 1:
            content = path.read_bytes()
            if content[_PNG_BIT_DEPTH_OFFSET] == 16:
                return _decode_16_bit_png(content, sample_count)
        with _open_image(path, image_class) as image:
            image.seek(frame)
            return np.atleast_3d(np.array(image))

    def read(key: ArrayKey) -> Array:
        frame, *window = key
        assert isinstance(frame, int)
        return decode_frame(frame)[*window]

    colour_mode = _COLOUR_MODES.get(mode, ColourMode.PLAIN)
    read_thumbnail = partial(_decode_jpeg_thumbnail, path) if is_plain_jpeg else None
    return ImageSeries("TYXS", shape, read, colour_mode, palette, orientation, read_thumbnail=read_thumbnail)


def _read_palette(image: Image.Image) -> Array:
    """Return the (256, 4) RGBA palette without decoding the image."""
    assert image.palette is not None
    raw_mode, entries = image.palette.getdata()
    all_indices = Image.frombytes("P", (_PALETTE_SIZE, 1), bytes(range(_PALETTE_SIZE)))
    all_indices.putpalette(entries, raw_mode)
    all_indices.info = image.info
    return np.array(all_indices.convert("RGBA")).reshape(_PALETTE_SIZE, 4)


def _decode_jpeg(content: bytes, header_end: int) -> Array:
    """Decode directly into the array without the GIL; Pillow copies twice while holding it."""
    from imagecodecs import jpeg8_decode

    # libjpeg fills the missing part of a truncated file with grey and reports no error.
    if content.rfind(_JPEG_END_MARKER) < header_end:
        raise ShapefinderError("is truncated: the JPEG ends before its last pixel")
    return np.atleast_3d(jpeg8_decode(content))


def _decode_jpeg_thumbnail(path: Path, shape: tuple[int, int]) -> Array:
    """Decode only the luma, at down to 1/8 of the size, and resize it to `shape`."""
    rows, columns = shape
    with _open_image(path, JpegImageFile) as image:
        draft = image.draft("L", (_JPEG_OVERSAMPLING * columns, _JPEG_OVERSAMPLING * rows))
        # The reduced size is rounded up, so the last row and column lie partly outside the image.
        extent = draft[1] if draft else None
        return np.array(image.convert("F").resize((columns, rows), Image.Resampling.BILINEAR, extent))


def _decode_16_bit_png(content: bytes, sample_count: int) -> Array:
    """Keep all bits. Pillow keeps only the high byte of colour, which leaves 16 levels of 12-bit data."""
    from imagecodecs import png_decode

    pixels = png_decode(content)
    # Pillow reports 16-bit grey with alpha as RGBA.
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels[..., :sample_count]
