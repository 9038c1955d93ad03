"""The columns of the table of measurements, and its reader."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.attribute_columns import read_attributes
from shapefinder.io.formats.coordinates import (
    convert_from_xy,
    convert_xywh_to_box,
    discard_if_all_missing,
)
from shapefinder.io.formats.exchange import ParsedAnnotations, validate_frame, validate_time
from shapefinder.io.formats.landmark_table import is_coordinate_title
from shapefinder.io.formats.metadata import apply_metadata
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import (
    find_table,
    fit_row_to_header,
    has_table,
    normalize_column_name,
)
from shapefinder.io.text import parse_number

POSE_COLUMNS = ("centre_x_px", "centre_y_px", "size_px", "angle_deg")
BOX_COLUMNS = ("left_px", "top_px", "width_px", "height_px")
LEADING_COLUMNS = (
    *("image", "id", "frame", "category", "score", "mirrored", "doubtful", "doubt", "at_border"),
    *(*POSE_COLUMNS, *BOX_COLUMNS, "scale", "unit"),
)
PROVENANCE_COLUMNS = ("scale_source", "review", "name")
_FIXED_COLUMNS = {*LEADING_COLUMNS, *PROVENANCE_COLUMNS, "comment", "time_s"}
_TRACK_COLUMNS = {"track", "interpolated", "link_doubt", "clip"}
"""Reserved only in a table of tracks. In another, `track` is an attribute."""
_MOTION_TITLE = re.compile(r"(heading|tail_angle)_deg|(speed_.+_|curvature_)per_.+")
MODE_TITLE = re.compile(r"pc\d+")
_SIGNATURE_COLUMNS = {"image", "id", "doubtful", "at_border"}
PHOTO_TABLE_SUFFIX = ".photos.csv"
PHOTO_COLUMNS = ("image", "frame", "specimen_count", "complete")


def convert_angle_to_heading(angle: float, mirrored: bool) -> float:
    """Convert a pose's angle to the direction of the template's x axis in the image, or back.

    Both are in degrees, anticlockwise from the image's x axis, in (-180, 180].
    """
    return 180 - (angle if mirrored else 180 - angle) % 360


def make_title_filter(units: Sequence[str], is_tracked: bool) -> Callable[[str], bool]:
    """Return a test for the titles that have a fixed meaning in a table with these `units`."""
    suffixes = "|".join(map(re.escape, {"px", "scaled", *filter(None, units)}))
    measurement_title = re.compile(rf"(?i).*_({suffixes})2?")

    def is_reserved(title: str) -> bool:
        key = normalize_column_name(title)
        is_measurement = measurement_title.fullmatch(key) or measurement_title.fullmatch(title)
        return bool(
            key in _FIXED_COLUMNS
            or MODE_TITLE.fullmatch(key)
            or is_measurement
            or (is_tracked and (key in _TRACK_COLUMNS or _MOTION_TITLE.fullmatch(key)))
            or is_coordinate_title(title)
        )

    return is_reserved


def read_photo_table(path: Path) -> list[tuple[Photo, bool]]:
    """Return each photo of the table beside `path`, without specimens, and whether it had any."""
    table_path = path.with_suffix(PHOTO_TABLE_SUFFIX)
    if not table_path.is_file() or not table_path.stat().st_size:
        return []
    with add_path_to_errors(table_path):
        rows = find_table(AnnotationFile(table_path).text, lambda titles: titles == list(PHOTO_COLUMNS)) or []
        photos = []
        for row in rows[1:]:
            image, frame, specimen_count, complete = fit_row_to_header(row, PHOTO_COLUMNS)
            frame_index = validate_frame(parse_number(frame, row[0]))
            photo = Photo(
                parse_stored_path(image), UNKNOWN_SHAPE, (), frame_index, complete.upper() == "TRUE"
            )
            photos.append((photo, specimen_count != "0"))
        return photos


def is_results_table(file: AnnotationFile) -> bool:
    """Return whether `file` has the header of the table of measurements."""
    return has_table(file.text, _is_header)


def _is_header(titles: list[str]) -> bool:
    return set(map(normalize_column_name, titles)) >= _SIGNATURE_COLUMNS


def read_results_table(file: AnnotationFile) -> ParsedAnnotations:
    """Read back everything but outlines and curves. A negative coordinate lies outside the image."""
    (header_line_number, titles), *body = file.parse_table(_is_header)
    is_tracked = {"track", "interpolated"} <= set(map(normalize_column_name, titles))
    titles = [_restore_title(title, is_tracked) for title in titles]
    rows = [(row[0], dict(zip(titles, fit_row_to_header(row, titles), strict=False))) for row in body]
    # A distance called x_span has the column x_span_px, but no y column.
    names = tuple(title[2:] for title in titles if title.startswith("x_") and f"y_{title[2:]}" in titles)
    is_reserved = make_title_filter([cells.get("unit", "") for _, cells in rows], is_tracked)
    if len(set(names)) < len(names):
        raise ShapefinderError(f"line {header_line_number}: two landmarks have the same name")

    listed_photos = read_photo_table(file.path)
    incomplete = {(photo.path, photo.frame) for photo, _ in listed_photos if not photo.complete}
    photos = []
    for line_number, cells in rows:
        track_metadata = _decode_track(cells, line_number) if is_tracked else {}
        specimen = _decode_specimen(cells, names, partial(_parse_cell, cells, line_number), track_metadata)
        specimen = replace(specimen, attributes=read_attributes(cells, is_reserved))
        key = parse_stored_path(cells["image"]), validate_frame(_parse_cell(cells, line_number, "frame"))
        photo = Photo(key[0], UNKNOWN_SHAPE, (specimen,), key[1], key not in incomplete)
        time_s = validate_time(_parse_cell(cells, line_number, "time_s"))
        photos.append(replace(photo, time_s=time_s, clip=cells.get("clip", "") if is_tracked else ""))
    photos += [photo for photo, has_specimens in listed_photos if not has_specimens]
    return ParsedAnnotations(photos, Scheme(names))


def _restore_title(title: str, is_tracked: bool) -> str:
    """Undo changes of letter case and separators in a column title, except in a name that it holds."""
    key = normalize_column_name(title)
    if key in _FIXED_COLUMNS or MODE_TITLE.fullmatch(key) or (is_tracked and key in _TRACK_COLUMNS):
        return key
    if match := re.fullmatch(r"(?i)uncertainty[ _](.+)[ _]px", title):
        return f"uncertainty_{match[1]}_px"
    return key[:2] + title[2:] if key.startswith(("x_", "y_")) else title


def _parse_cell(cells: dict[str, str], line_number: int, title: str) -> float:
    return parse_number(cells.get(title, ""), line_number)


def _decode_track(cells: dict[str, str], line_number: int) -> dict[str, Any]:
    track = _parse_cell(cells, line_number, "track")
    if math.isnan(track):
        return {}
    if track < 1 or not track.is_integer():
        raise ShapefinderError(f"line {line_number}: track is {cells['track']}; expected an integer from 1")
    flag = cells["interpolated"].upper()
    if flag not in ("TRUE", "FALSE", "1", "0", ""):
        # Taken for FALSE, a translated word would turn a guess into a measurement.
        raise ShapefinderError(f"line {line_number}: interpolated is {flag!r}; expected TRUE or FALSE")
    link_doubt = np.nan_to_num(_parse_cell(cells, line_number, "link_doubt"))
    return {"track": int(track), "interpolated": flag in ("TRUE", "1"), "link_doubt": link_doubt}


def _decode_specimen(
    cells: dict[str, str],
    names: Sequence[str],
    parse_cell: Callable[[str], float],
    track_metadata: dict[str, Any],
) -> Specimen:
    landmarks = discard_if_all_missing(
        convert_from_xy([parse_cell(f"{axis}_{name}") for name in names for axis in "xy"])
    )
    box_values, pose_values = list(map(parse_cell, BOX_COLUMNS)), list(map(parse_cell, POSE_COLUMNS))
    is_predicted = not math.isnan(parse_cell("score"))
    has_box = (landmarks is None or is_predicted) and not np.isnan(box_values).any()
    metadata: dict[str, Any] = {
        title: cells[title]
        for title in (*PROVENANCE_COLUMNS, "category", "unit", "comment")
        if cells.get(title)
    }
    metadata |= {"specimen_id": cells["id"], "pixel_size": parse_cell("scale")} | track_metadata
    if metadata.get("interpolated"):
        # Its size and angle are not written, because they were not measured.
        pose_values[2:] = max(box_values[2:]), 0
    if is_predicted:
        metadata.setdefault("review", ReviewStatus.UNREVIEWED)
    if is_predicted and not np.isnan(pose_values).any():
        x, y, size, angle = pose_values
        mirrored = cells.get("mirrored", "").upper() == "TRUE"
        # Tables without a review column are from version 0.1, which wrote the pose's own angle.
        angle = convert_angle_to_heading(angle, mirrored) if "review" in cells else angle
        metadata["pose"] = {"x": x, "y": y, "size": size, "angle": angle, "mirrored": mirrored}
        metadata |= {"score": parse_cell("score"), "doubt": np.nan_to_num(parse_cell("doubt"))}
        metadata["doubtful"] = cells["doubtful"].upper() == "TRUE"
        uncertainty = [parse_cell(f"uncertainty_{name}_px") for name in names]
        if not np.isnan(uncertainty).all():
            metadata["uncertainty"] = uncertainty
        if scores := [
            parse_cell(title) for title, cell in cells.items() if cell and MODE_TITLE.fullmatch(title)
        ]:
            metadata["shape_scores"] = scores
    return apply_metadata(
        Specimen(landmarks=landmarks, box=convert_xywh_to_box(*box_values) if has_box else None), metadata
    )
