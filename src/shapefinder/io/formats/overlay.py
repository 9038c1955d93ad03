"""Images of the specimens drawn on their photo, for visual checks."""

from collections.abc import Sequence
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.specimen import Detection, Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.discovery import OVERLAY_SUFFIX
from shapefinder.io.formats.coordinates import has_geometry
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.naming import make_output_paths
from shapefinder.io.images.frames import get_frame_source
from shapefinder.io.images.reading import count_channels

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_SHAPE_COLOUR, _LANDMARK_COLOUR, _CURVE_COLOUR = "#56b4e9", "#f0e442", "#009e73"
_DOUBTFUL_COLOUR, _IGNORED_COLOUR = "#d55e00", "#999999"
TRACK_COLOURS = ("#56b4e9", "#e69f00", "#00c896", "#e88fc0", "#ff6a2a", "#9d8cff", "#b5e04a", "#2f86ff")
"""Light enough to show on the dark outline of their labels."""
_MIN_NUMBERED_LENGTH = 300
"""In pixels. On a shorter specimen, the landmarks' numbers would hide it."""
_PIXELS_PER_LINE_WIDTH = 800
_CONTRAST_PERCENTILES = (0.05, 99.95)
_JPEG_QUALITY = 90


def get_track_colour(track: int) -> str:
    """Return the colour of the track with number `track`, from 1."""
    return TRACK_COLOURS[(track - 1) % len(TRACK_COLOURS)]


def draw_overlay(
    image: Any,
    specimens: Sequence[Specimen],
    max_length: int = 2000,
    *,
    min_length: int = 1,
    trails: Sequence[tuple[Array, str]] = (),
) -> Image.Image:
    """Draw specimens on an image. One that has a track gets the track's colour and number.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, 3) array_like
        The pixels, which may be lazy.
    specimens : sequence of Specimen
        In the coordinates of `image`.
    max_length : int
        The image is subsampled by an integer factor to at most this many pixels a side.
    min_length : int
        The image is enlarged by an integer factor until its longer side has at least this many pixels.
    trails : sequence of ((n, 2) ndarray, str)
        Polylines to draw under the specimens, each with its colour.

    Returns
    -------
    PIL.Image.Image
        An RGB image.
    """
    step = ceil(max(image.shape[:2]) / max_length)
    overlay = Image.fromarray(convert_to_uint8(np.asarray(image[::step, ::step]))).convert("RGB")
    zoom = ceil(min_length / max(overlay.size))
    overlay = overlay.resize((overlay.width * zoom, overlay.height * zoom))
    canvas = ImageDraw.Draw(overlay)
    width = max(1, round(max(overlay.size) / _PIXELS_PER_LINE_WIDTH))
    font_size = 8 + 4 * width
    track_font_size = font_size * 3 // 2
    font, track_font = ImageFont.load_default(font_size), ImageFont.load_default(track_font_size)

    def convert_to_canvas(coordinates: Array) -> Array:
        return np.asarray(coordinates * (zoom / step) + (zoom - 1) / 2)

    def draw_line(points: Array, colour: str, line_width: int, closed: bool = False) -> None:
        xy = convert_to_canvas(np.concatenate([points, points[:1]]) if closed else points)[:, ::-1]
        if len(xy) > 1:
            canvas.line(np.round(xy).ravel().tolist(), colour, line_width)

    def draw_text(x: float, y: float, text: str, colour: str) -> None:
        canvas.text((x, y), text, colour, font, "ld", stroke_width=1, stroke_fill="black")

    for trail, trail_colour in trails:
        draw_line(trail, trail_colour, width)
    drawable = sorted(filter(has_geometry, specimens), key=lambda specimen: specimen.ignored)
    for number, specimen in enumerate(drawable, 1):
        detection = specimen if isinstance(specimen, Detection) else None
        colour = _DOUBTFUL_COLOUR if detection and detection.doubtful else _SHAPE_COLOUR
        colour = colour if specimen.track is None else get_track_colour(specimen.track)
        colour = _IGNORED_COLOUR if specimen.ignored or specimen.interpolated else colour
        top, left, bottom, right = convert_to_canvas(np.array(specimen.bounds))
        if specimen.track is None or specimen.outline is None:
            draw_line(get_box_corners(specimen.bounds), colour, 1, closed=True)
        if specimen.outline is not None:
            draw_line(specimen.outline, colour, width, closed=True)
        elif specimen.landmarks is None:
            for fragment in detection.fragments if detection else ():
                draw_line(fragment, colour, width)
        for curve in specimen.curves:
            draw_line(drop_missing_points(curve), _CURVE_COLOUR, width)
        landmarks = convert_to_canvas(np.empty((0, 2)) if specimen.landmarks is None else specimen.landmarks)
        for landmark_number, (y, x) in enumerate(landmarks, 1):
            if np.isfinite(x + y):
                canvas.circle((round(x), round(y)), width + 1, _LANDMARK_COLOUR, "black")
                if max(bottom - top, right - left) > _MIN_NUMBERED_LENGTH:
                    draw_text(x + 2 * width, y - width, str(landmark_number), _LANDMARK_COLOUR)
        if specimen.track is not None and not specimen.ignored:
            title = f"({specimen.track})" if specimen.interpolated else str(specimen.track)
            y, x = convert_to_canvas(_find_highest_point(specimen))
            position = x, max(y - 2 * width - 2, track_font_size)
            colour = get_track_colour(specimen.track)
            canvas.text(position, title, colour, track_font, "mb", stroke_width=1, stroke_fill="black")
        elif not specimen.ignored:
            title = f"{number}: {detection.score:.2f}" if detection else str(number)
            draw_text(max(left, 0), max(top, font_size + width + 2), title, colour)
    return overlay


def _find_highest_point(specimen: Specimen) -> Array:
    """A corner of the box may lie on a neighbour, so a track's label goes on the animal itself."""
    top, left, _, right = specimen.bounds
    parts = [part for part in (specimen.outline, specimen.landmarks) if part is not None]
    points = drop_missing_points(np.concatenate([np.empty((0, 2)), *parts]))
    return np.array(min(points.tolist(), default=[top, (left + right) / 2]))


def write_overlays(dataset: Dataset, path: Path) -> Export:
    """Encode a PNG or JPEG image for each photo."""
    is_png = path.suffix.lower() == ".png"
    targets = make_output_paths(path, dataset.photos, OVERLAY_SUFFIX + (".png" if is_png else ".jpg"))

    def encode_overlay(photo: Photo) -> bytes:
        overlay, buffer = draw_overlay(get_displayed_frame(photo).open(), photo.specimens), BytesIO()
        overlay.save(
            buffer, "PNG" if is_png else "JPEG", quality=_JPEG_QUALITY, subsampling=0, compress_level=3
        )
        return buffer.getvalue()

    return Export(zip(targets, map(encode_overlay, dataset.photos), strict=True))


def get_displayed_frame(photo: Photo) -> FrameSource:
    """Return the photo's frame as grey or RGB: the first channel of a file that is neither."""
    is_displayable = photo.source is not None or count_channels(photo.path, photo.frame) in (1, 3)
    return get_frame_source(photo, None if is_displayable else 0)


def convert_to_uint8(pixels: Array) -> Array:
    """Return 8-bit pixels unchanged, and others stretched to the range 0 to 255."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = np.percentile(values, _CONTRAST_PERCENTILES)
    stretched: Array = np.clip((values - low) * (255 / ((high - low) or 1)), 0, 255).round().astype(np.uint8)
    return stretched
