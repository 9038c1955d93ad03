"""Fiji's text exports: the Results table of point selections, and Save As XY Coordinates.

Both count from the top left corner of the pixels as stored, in the image's calibrated unit if it has one.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_count, normalize_name
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing, mark_missing_points
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations, make_point_shape
from shapefinder.io.formats.exchange import HyperstackRecord, ParsedAnnotations, validate_frame
from shapefinder.io.formats.landmark_table import POINT_COLUMNS
from shapefinder.io.formats.tps import parse_point_line, split_point_line
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import find_photo_column, fit_row_to_header, has_table, normalize_column_name
from shapefinder.io.text import is_missing_value, is_number, parse_number, split_lines

_MEASUREMENT_TITLES = {"Area", "Mean", "Slice"}
_LABEL = re.compile(r"(?P<image>(?:[A-Za-z]:[\\/])?[^:]*):?(?P<selection>.*)")

_FrameKey = tuple[str, int | None, int | None]
"""An image's name, its slice and its time point, from 0."""


def is_fiji_results(file: AnnotationFile) -> bool:
    """Return whether `file` has the header of a Results table with X and Y."""
    return has_table(file.text, _is_results_header)


def _is_results_header(titles: list[str]) -> bool:
    has_coordinates, titles = {"X", "Y"} <= set(titles), [title.capitalize() for title in titles]
    keys = [normalize_column_name(title) for title in titles if title != "Label"]
    if not has_coordinates or find_photo_column(keys) is not None or {*keys} & {"z", *POINT_COLUMNS}:
        return False
    has_row_numbers = titles[0] == "" and ("Label" in titles or set(titles) == {"", "X", "Y"})
    return has_row_numbers or bool(_MEASUREMENT_TITLES & set(titles))


def read_fiji_results(file: AnnotationFile) -> ParsedAnnotations:
    """Read the points of each selection as a specimen. Label is `image` or `image:selection`."""
    (_, titles), *body = file.parse_table(_is_results_header)
    titles = [title.capitalize() for title in titles]
    rows = [(row[0], dict(zip(titles, fit_row_to_header(row, titles), strict=False))) for row in body]
    # For an area or a line, such as one across a scale bar, X and Y are its centroid.
    point_rows = [
        (line_number, cells)
        for line_number, cells in rows
        if not any(parse_number(cells.get(title, ""), line_number) > 0 for title in ("Area", "Length"))
    ] or rows
    selections: dict[_FrameKey, dict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    spellings: dict[str, str] = {}
    for line_number, cells in point_rows:
        label = _LABEL.match(cells.get("Label", file.path.stem))
        assert label is not None
        depth, time = (_parse_position(cells, title, line_number) for title in ("Slice", "Frame"))
        xy = [parse_number(cells[axis], line_number) for axis in "XY"]
        image = spellings.setdefault(normalize_name(label["image"]), label["image"])
        selections[image, depth, time][label["selection"], cells.get("Counter", "")] += xy

    records: list[tuple[Photo, list[DrawnShape]]] = []
    for (image, depth, time), coordinates in selections.items():
        landmarks = [convert_from_xy(values) for values in coordinates.values()]
        mark_missing_points(landmarks)
        shapes = [make_point_shape(points) for points in landmarks if not np.isnan(points).all()]
        record = HyperstackRecord(
            parse_stored_path(image), UNKNOWN_SHAPE, (), depth, bool(shapes), time=time or 0
        )
        records.append((record, shapes))
    skipped_count = len(rows) - len(point_rows)
    note = f"{file.path.name}: skipped {format_count(skipped_count, 'row')} of areas or lines, not points."
    return replace(
        assemble_annotations(records),
        units="calibrated",
        ignores_exif=True,
        named_after_file="Label" not in titles,
        notes=(note,) if skipped_count else (),
    )


def _parse_position(cells: dict[str, str], title: str, line_number: int) -> int | None:
    """Return a stack position as an index from 0."""
    position = parse_number(cells.get(title, ""), line_number)
    if position < 1:
        raise ShapefinderError(f"line {line_number}: {title} is {cells[title]}; Fiji counts it from 1")
    return validate_frame(position - 1)


def is_xy_coordinates(file: AnnotationFile) -> bool:
    """Return whether `file` consists of lines of two numbers, apart from any title lines above them."""
    lines = _list_point_lines(file.text)
    return len(lines) > 1 and all(len(split_point_line(line)) == 2 for _, line in lines)


def read_xy_coordinates(file: AnnotationFile) -> ParsedAnnotations:
    """Read the landmarks of one specimen, on the photo that has the file's name."""
    landmarks = convert_from_xy(
        [parse_point_line(line, number) for number, line in _list_point_lines(file.text)]
    )
    mark_missing_points([landmarks])
    photo = Photo(
        Path(file.path.stem), UNKNOWN_SHAPE, (Specimen(landmarks=discard_if_all_missing(landmarks)),)
    )
    return ParsedAnnotations([photo], units="calibrated", ignores_exif=True, named_after_file=True)


def _list_point_lines(text: str) -> list[tuple[int, str]]:
    """Return the numbered non-empty lines from the first one that is not a title."""
    lines = [(number, line.strip()) for number, line in enumerate(split_lines(text), 1) if line.strip()]
    for index, (_, line) in enumerate(lines):
        tokens = split_point_line(line)
        # A damaged point must be reported, not skipped as a title.
        if sum(is_number(token) or is_missing_value(token) for token in tokens) >= min(2, len(tokens) / 2):
            return lines[index:]
    return []
