"""Writing ruler readings: a table that `read_scales` reads back, and images for checking them by eye."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.frame_source import FrameSource, Sliceable
from shapefinder.core.inference.rulers.reading import RulerReading
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.text import format_count
from shapefinder.io.atomic import write_files
from shapefinder.io.discovery import OVERLAY_SUFFIX
from shapefinder.io.errors import PathName
from shapefinder.io.formats.naming import format_photo_path, make_output_paths
from shapefinder.io.formats.overlay import draw_overlay
from shapefinder.io.tables import encode_table

_TABLE_SUFFIX = ".csv"
_IMAGE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_JPEG_QUALITY = 90
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_READ_COLOUR, _REVIEW_COLOUR = "#009e73", "#d55e00"
_PIXELS_PER_LINE_WIDTH = 800


def check_readings_path(path: Path) -> None:
    """Raise FileError unless the extension of `path` selects a table or overlays."""
    if path.suffix.lower() not in (_TABLE_SUFFIX, *_IMAGE_FORMATS):
        raise FileError(f"{path}: expected the extension .csv for a table, or .jpg or .png for overlays")


def write_readings(readings: Mapping[FrameSource, RulerReading], path: PathName) -> str:
    """Write a table or overlays, and return a line that says what was written.

    Parameters
    ----------
    readings : mapping of FrameSource to RulerReading
    path : str or path-like
        A .csv file, or a .jpg or .png file. Several overlays go into a directory named by its stem.
    """
    path = Path(path)
    check_readings_path(path)
    photos = [Photo(frame.path or Path(frame.name), UNKNOWN_SHAPE, frame=frame.frame) for frame in readings]
    inputs = [frame.path for frame in readings if frame.path]
    if path.suffix.lower() == _TABLE_SUFFIX:
        rows = dict(zip(photos, readings.values(), strict=True))
        write_files([(path, _encode_table(rows, path.resolve().parent))], inputs)
        return f"Wrote {path}"
    targets = make_output_paths(path, photos, OVERLAY_SUFFIX + path.suffix.lower())
    count = len(write_files(_encode_overlays(readings, targets), inputs))
    return f"Wrote {format_count(count, 'overlay')} to {targets[0].parent if path not in targets else path}"


def draw_reading(image: Sliceable, reading: RulerReading) -> Image.Image:
    """Return an RGB copy of a grey or RGB `image`, reduced if it is large, with `reading` drawn on it."""
    overlay = draw_overlay(image, ())
    step = round(max(image.shape[:2]) / max(overlay.size))
    canvas = ImageDraw.Draw(overlay)
    width = max(1, round(max(overlay.size) / _PIXELS_PER_LINE_WIDTH))
    colour = _REVIEW_COLOUR if reading.needs_review else _READ_COLOUR

    def to_xy(points: Array) -> list[float]:
        coordinates: list[float] = np.round(points[..., ::-1] / step).ravel().tolist()
        return coordinates

    for tick in reading.ticks:
        canvas.line(to_xy(tick), colour, max(width // 2, 1))
    if reading.ends is not None:
        canvas.line(to_xy(reading.ends), colour, width)
        for end in reading.ends:
            canvas.circle(to_xy(end), 2 * width + 1, colour, "white")
    lines = [reading.note]
    if scale := reading.scale:
        lines.insert(
            0, f"{reading.length:.3g} {scale.unit} measured: {scale.size:.5g} {scale.unit} per pixel"
        )
    caption, font = "\n".join(filter(None, lines)), ImageFont.load_default(8 + 8 * width)
    # The caption goes to the half of the image that the ruler is not in.
    is_ruler_above = reading.ends is not None and reading.ends[:, 0].mean() < image.shape[0] / 2
    position, anchor = ((0, overlay.height), "ld") if is_ruler_above else ((0, 0), "la")
    canvas.rectangle(canvas.textbbox(position, caption, font, anchor, stroke_width=2 * width), colour)
    canvas.text(position, caption, "white", font, anchor)
    return overlay


def _encode_table(readings: Mapping[Photo, RulerReading], directory: Path) -> bytes:
    has_frames = any(photo.frame is not None for photo in readings)
    rows = [
        [
            format_photo_path(photo, directory),
            *([photo.frame] if has_frames else []),
            *((reading.scale.size, reading.scale.unit) if reading.scale else (None, "")),
            "outlier" if reading.is_outlier else "read" if reading.scale else "declined",
            reading.reason,
        ]
        for photo, reading in readings.items()
    ]
    return encode_table(
        ["image", *(["frame"] if has_frames else []), "scale", "unit", "status", "reason"], rows
    )


def _encode_overlays(
    readings: Mapping[FrameSource, RulerReading], targets: list[Path]
) -> Iterator[tuple[Path, bytes]]:
    for (frame, reading), target in zip(readings.items(), targets, strict=True):
        buffer = BytesIO()
        with suppress(FileError):  # An unreadable file is among the failures of its batch.
            overlay = draw_reading(frame.open(), reading)
            overlay.save(buffer, _IMAGE_FORMATS[target.suffix.lower()], quality=_JPEG_QUALITY, subsampling=0)
        if buffer.tell():
            yield target, buffer.getvalue()
