"""SLEAP's analysis CSV: a row for each instance, with x and y from the centre of the top left pixel."""

import math
import re

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, ParsedAnnotations, validate_frame
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import fit_row_to_header, has_table
from shapefinder.io.text import is_missing_value, parse_number

# SLEAP names the file PROJECT.NNN_VIDEO.analysis.csv, where NNN is the video's index.
_FILE_STEM = re.compile(r"(?:.*?\.\d{3}_)?(?P<video>.*?)(?:\.analysis)?")


def is_sleap(file: AnnotationFile) -> bool:
    """Return whether `file` has SLEAP's header."""
    return has_table(file.text, _is_header)


def _is_header(titles: list[str]) -> bool:
    keys = [title.lower() for title in titles]
    return "frame_idx" in keys and any(key.endswith(".x") for key in keys)


def read_sleap(file: AnnotationFile) -> ParsedAnnotations:
    """Read the instances. One that has a score is a prediction; a track is an attribute."""
    (header_line_number, titles), *body = file.parse_table(_is_header)
    keys = [title.lower() for title in titles]
    names = tuple(title[: -len(".x")] for title in titles if title.lower().endswith(".x"))
    if any(key.endswith(".z") for key in keys):
        raise ShapefinderError(f"line {header_line_number}: {THREE_D_MESSAGE}")
    stem_match = _FILE_STEM.fullmatch(file.path.stem)
    assert stem_match is not None
    photos = []
    for row in body:
        line_number, cells = row[0], dict(zip(keys, fit_row_to_header(row, titles), strict=False))
        xy = [parse_number(cells[f"{name.lower()}.{axis}"], line_number) for name in names for axis in "xy"]
        is_manual = math.isnan(parse_number(cells.get("instance.score", ""), line_number))
        specimen = Specimen(
            landmarks=discard_if_all_missing(convert_from_xy(xy, pixel_centre=0)),
            attributes={} if is_missing_value(cells.get("track", "")) else {"track": cells["track"]},
            review=ReviewStatus.MANUAL if is_manual else ReviewStatus.UNREVIEWED,
        )
        path = parse_stored_path(cells.get("video_path") or stem_match["video"])
        frame = validate_frame(parse_number(cells["frame_idx"], line_number))
        photos.append(Photo(path, UNKNOWN_SHAPE, (specimen,), frame))
    return ParsedAnnotations(photos, Scheme(names), named_after_file="video_path" not in keys)
