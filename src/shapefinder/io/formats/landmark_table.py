"""Landmark tables: wide, with a row for each specimen, or long, with a row for each point.

By convention y counts from the top edge, except in ml-morph's input table and under MorphoJ's header.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.data.units import parse_unit_ratio
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import normalize_name
from shapefinder.io.discovery import IMAGE_SUFFIXES
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing, mark_missing_points
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    ParsedAnnotations,
    arrange_named_landmarks,
    sort_landmark_names,
    validate_frame,
    validate_scale,
)
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import (
    ID_COLUMNS,
    Row,
    find_column,
    find_photo_column,
    fit_row_to_header,
    has_table,
    normalize_column_name,
)
from shapefinder.io.text import is_missing_value, is_number, parse_number

POINT_COLUMNS = ("landmark", "point", "lm", "keypoint", "bodypart", "part", "landmark_id", "landmark_name")
MORPHOJ_MISSING_CODE = 9999
"""Stands for a missing coordinate, with either sign, in many labs' text files."""

_COORDINATE_TITLES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<axis>[xyz])[\s._-]?(?P<name>\d+)",
        r"(?P<name>.*\d)(?P<axis>[xyz])",
        r"(?P<axis>[xyz])[\s._-](?P<name>.+)",
        r"(?P<name>.+)[\s._-](?P<axis>[xyz])",
    )
]
_NON_LANDMARK_NAME = re.compile(
    r"(centroid|b?box|(image|img|pixel|photo)_?size|size|scale|resolution|res|dpi|offset|crop|stage|gps|utm)"
)
_CONFIDENCE_COLUMN = re.compile(r"(.+_)?(likelihood|confidence)")
_FIELD_COLUMNS = ("frame", "category", "scale", "unit", "comment")


def is_landmark_table(file: AnnotationFile) -> bool:
    """Return whether `file` has a header with an x and a y column that belong together."""
    return has_table(file.text, _is_header)


def read_landmark_table(file: AnnotationFile) -> ParsedAnnotations:
    """Read a wide or long table. Columns that have no other meaning become attributes."""
    header, *body = file.parse_table(_is_header)
    rows = [(row[0], fit_row_to_header(row, header[1])) for row in body]
    header = header[0], fit_row_to_header(header, header[1])
    if _is_long_header(header[1]):
        return _read_long(header, rows)
    return _read_wide(header, rows, is_text_file=file.path.suffix.lower() == ".txt")


def get_id_from_label(label: str) -> str:
    """Return the specimen ID that a row's label gives: none if the label is a photo's file name."""
    return "" if Path(label).suffix.lower() in IMAGE_SUFFIXES else label


def is_coordinate_title(title: str) -> bool:
    """Return whether a column with this title would be read as a coordinate."""
    return any(pattern.fullmatch(title) for pattern in _COORDINATE_TITLES)


def _is_header(titles: list[str]) -> bool:
    columns = _find_coordinate_columns(titles)
    return _is_long_header(titles) or any({"x", "y"} <= axes.keys() for axes in columns.values())


def _is_long_header(titles: list[str]) -> bool:
    return {"x", "y"} <= set(map(normalize_column_name, titles)) and len(_find_coordinate_columns(titles)) < 2


def _find_coordinate_columns(titles: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """Return the column indices by landmark name and axis."""
    columns: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, title in enumerate(titles):
        match = next(filter(None, (pattern.fullmatch(title) for pattern in _COORDINATE_TITLES)), None)
        if match and not _NON_LANDMARK_NAME.fullmatch(normalize_column_name(match["name"])):
            columns[match["name"]][match["axis"].lower()].append(index)
    return columns


def _read_wide(header: Row, rows: list[Row], is_text_file: bool) -> ParsedAnnotations:
    line_number, titles = header
    columns = _find_coordinate_columns(titles)
    names = sort_landmark_names(name for name, axes in columns.items() if len(axes) > 1 or name.isdecimal())
    for name in names:
        if "z" in columns[name]:
            raise ShapefinderError(f"line {line_number}: {THREE_D_MESSAGE}")
        if len(columns[name]["x"]) != 1 or len(columns[name]["y"]) != 1:
            raise ShapefinderError(f"line {line_number}: landmark {name} needs one x column and one y column")
    indices = [columns[name][axis][0] for name in names for axis in "xy"]
    keys = [normalize_column_name(title) for title in titles]
    photo_column = _choose_photo_column(keys, rows, set(indices))

    has_id_layout = photo_column is not None and keys[photo_column] == "id" and all(map(str.isdecimal, names))
    is_prediction = "box_top" in keys
    is_morphoj = has_id_layout and is_text_file and not is_prediction
    values = np.array([[parse_number(cells[index], number) for index in indices] for number, cells in rows])
    if is_morphoj:
        values[abs(values) == MORPHOJ_MISSING_CODE] = np.nan
    landmarks = [convert_from_xy(row) for row in values]
    mark_missing_points(landmarks)
    builder = _RecordBuilder(titles, photo_column, set(indices))
    photos = [builder.build_photo([row], points) for row, points in zip(rows, landmarks, strict=True)]

    annotations = ParsedAnnotations(photos, Scheme(names), y_axis_basis="convention")
    if is_prediction:
        return replace(annotations, y_axis_basis="specification")
    if is_morphoj or (has_id_layout and "x0" in keys):
        return replace(annotations, y_up=True)
    # ml-morph's input, with y up, may also be titled id,X1,Y1, like any table with y down.
    return replace(annotations, y_axis_basis="unknown") if has_id_layout and "X1" in titles else annotations


def _read_long(header: Row, rows: list[Row]) -> ParsedAnnotations:
    line_number, titles = header
    keys = [normalize_column_name(title) for title in titles]
    if "z" in keys:
        raise ShapefinderError(f"line {line_number}: {THREE_D_MESSAGE}")
    if keys.count("x") > 1 or keys.count("y") > 1:
        raise ShapefinderError(f"line {line_number}: number the repeated x and y columns: x1,y1,x2,y2")
    x_column, y_column = keys.index("x"), keys.index("y")
    # A column that differs in every row only numbers the rows, unless it names one-point specimens' photos.
    row_number_columns = {
        index
        for index, key in enumerate(keys)
        if key in (*ID_COLUMNS, "", "index") and len({cells[index] for _, cells in rows}) == len(rows) > 1
    }
    point_column = find_column(keys, POINT_COLUMNS)
    excluded = {x_column, y_column, *row_number_columns, *([] if point_column is None else [point_column])}
    photo_column = _choose_photo_column(keys, rows, excluded)
    for key in ("name", "label"):
        if point_column is None and key in keys:
            other_column = _choose_photo_column(keys, rows, excluded | {keys.index(key)}, by_title_only=True)
            if other_column is not None:
                point_column, photo_column = keys.index(key), other_column
                excluded.add(point_column)
    if point_column is not None and not any(cells[point_column] for _, cells in rows):
        point_column = None
    specimen_columns = [
        index
        for index, key in enumerate(keys)
        if index == photo_column or (key in (*ID_COLUMNS, "frame") and index not in excluded)
    ]

    specimens: list[tuple[list[Row], dict[str, Array]]] = []
    current: dict[tuple[str, ...], tuple[list[Row], dict[str, Array]]] = {}
    spellings: dict[str, str] = {}
    for number, cells in rows:
        specimen_key = tuple(normalize_name(cells[index]) for index in specimen_columns)
        name = None
        if point_column is not None:
            name = spellings.setdefault(normalize_name(cells[point_column]).rstrip("."), cells[point_column])
        # A repeated landmark name begins the photo's next specimen.
        if specimen_key not in current or name in current[specimen_key][1]:
            current[specimen_key] = [], {}
            specimens.append(current[specimen_key])
        specimen_rows, points = current[specimen_key]
        specimen_rows.append((number, cells))
        xy = [parse_number(cells[x_column], number), parse_number(cells[y_column], number)]
        points[str(len(points) + 1) if name is None else name] = convert_from_xy(xy)[0]

    landmarks: Sequence[Array | None]
    if point_column is None:
        # Without names a short specimen stays short, because nothing says which point it lacks.
        scheme, landmarks = Scheme(), [np.array(list(points.values())) for _, points in specimens]
    else:
        scheme, landmarks = arrange_named_landmarks([points for _, points in specimens])
    mark_missing_points([points for points in landmarks if points is not None])
    builder = _RecordBuilder(titles, photo_column, excluded)
    photos = [
        builder.build_photo(rows, points) for (rows, _), points in zip(specimens, landmarks, strict=True)
    ]
    return ParsedAnnotations(photos, scheme, y_axis_basis="convention")


def _choose_photo_column(
    keys: Sequence[str], rows: Sequence[Row], excluded: Collection[int], by_title_only: bool = False
) -> int | None:
    """Return the column that names the photo or specimen: by its title, else by its values."""
    column = find_photo_column(["" if index in excluded else key for index, key in enumerate(keys)])
    if column is not None or by_title_only or not rows:
        return column
    candidates = [
        index for index, key in enumerate(keys) if index not in excluded and key not in _FIELD_COLUMNS
    ]

    def rank_column(index: int) -> tuple[bool, bool]:
        cells = [cells[index] for _, cells in rows]
        return any(not get_id_from_label(cell) and cell for cell in cells), not all(map(is_number, cells))

    def is_label_column(index: int) -> bool:
        """Integers may be labels; other numbers are measurements."""
        cells = [cells[index] for _, cells in rows]
        return any(cells) and all(cell.isdecimal() or not is_number(cell) for cell in cells)

    # R writes the specimens' names as untitled row names; pandas writes its row numbers there.
    return max(filter(is_label_column, candidates), key=rank_column, default=None)


class _RecordBuilder:
    """Builds records from the columns that do not hold coordinates."""

    def __init__(self, titles: Sequence[str], photo_column: int | None, excluded: Collection[int]) -> None:
        self._titles = titles
        self._keys = [
            "" if index in excluded else normalize_column_name(title) for index, title in enumerate(titles)
        ]
        self._photo_column = photo_column
        other_keys = ["" if index == photo_column else key for index, key in enumerate(self._keys)]
        self._id_column = find_column(other_keys, ID_COLUMNS)
        self._is_predicted = any(key == "box_top" or _CONFIDENCE_COLUMN.fullmatch(key) for key in other_keys)
        self._attribute_columns = [
            index
            for index, key in enumerate(other_keys)
            if key and key not in _FIELD_COLUMNS and index != self._id_column and not key.startswith("box_")
        ]

    def build_photo(self, rows: Sequence[Row], landmarks: Array | None) -> Photo:
        """Return the record of one specimen, given its rows."""
        line_number, cells = rows[0]
        values = dict(zip(self._keys, cells, strict=False))
        label = "" if self._photo_column is None else cells[self._photo_column]
        name = "" if self._id_column is None else cells[self._id_column]
        is_label_id = self._photo_column is not None and self._keys[self._photo_column] in ("", *ID_COLUMNS)
        attributes = {
            self._titles[index]: cells[index]
            for index in self._attribute_columns
            if not is_missing_value(cells[index]) and all(other[index] == cells[index] for _, other in rows)
        }
        review = ReviewStatus.UNREVIEWED if self._is_predicted else ReviewStatus.MANUAL
        if values.get("review", "").lower() in list(ReviewStatus):
            review = ReviewStatus(values["review"].lower())
            attributes.pop(self._titles[self._keys.index("review")], None)
        scale = validate_scale(parse_number(values.get("scale", ""), line_number), f"line {line_number}: ")
        unit, is_inverse = parse_unit_ratio(values.get("unit", "")) or (values.get("unit", ""), False)
        specimen = Specimen(
            landmarks=discard_if_all_missing(landmarks),
            category=values.get("category") or Specimen.category,
            id=name or (get_id_from_label(label) if is_label_id else ""),
            name=name,
            comment=values.get("comment", ""),
            scale=1 / scale if scale and is_inverse else scale,
            unit=unit,
            attributes=attributes,
            review=review,
        )
        frame = validate_frame(parse_number(values.get("frame", ""), line_number))
        return Photo(parse_stored_path(label), UNKNOWN_SHAPE, (specimen,), frame)
