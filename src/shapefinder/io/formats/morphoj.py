"""MorphoJ text: a row for each specimen, with y up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_truncated_list
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing
from shapefinder.io.formats.exchange import Export, ParsedAnnotations
from shapefinder.io.formats.landmark_table import MORPHOJ_MISSING_CODE, get_id_from_label
from shapefinder.io.formats.shape_matrix import (
    apply_specimen_table,
    build_shape_matrix,
    encode_specimen_table,
)
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.tables import Row, check_thousands, fit_row_to_header, has_table, read_table_rows
from shapefinder.io.text import format_number, is_missing_value, parse_number, split_lines

_EXPORTED_SERIES = ("rawcoord", "proccoord")
"""The titles of MorphoJ's exported coordinates, before their numbers; the preferred one first."""
_NUMBERED_TITLE = re.compile(r"(\D+?)[\s._-]?(\d{1,9})")
_SIZE_TITLE = re.compile(r"(?i)(log|ln)?[\s._(-]*(centroid[\s._-]*size|c?size|cs)\)?")


def is_morphoj_export(file: AnnotationFile) -> bool:
    """Return whether `file` has the header of MorphoJ's Export Dataset."""
    return has_table(file.text, _is_export_header)


def _is_export_header(titles: list[str]) -> bool:
    return any(title.lower() == f"{prefix}1" for title in titles for prefix in _EXPORTED_SERIES)


def read_morphoj(file: AnnotationFile) -> ParsedAnnotations:
    """Read an identifier and coordinates from each row. Under a header, other columns are attributes."""
    titles, rows = _split_header(file)
    if not rows:
        raise ShapefinderError("is not StereoMorph, MorphoJ or TPS text, nor a table of landmarks")
    id_column = next((index for index, title in enumerate(titles) if title.lower() == "id"), 0)
    coordinate_columns = _find_coordinate_columns(titles, id_column)
    classifier_columns = [
        index
        for index, title in enumerate(titles)
        if index not in (id_column, *coordinate_columns) and _is_classifier(title)
    ]
    photos = []
    for line_number, cells in rows:
        attributes = {}
        if coordinate_columns:
            cells = fit_row_to_header((line_number, cells), titles)
            attributes = {
                titles[index]: cells[index]
                for index in classifier_columns
                if not is_missing_value(cells[index])
            }
            tokens = [cells[index] for index in coordinate_columns]
        else:
            tokens = cells[1 : max(index for index, cell in enumerate(cells) if cell) + 1]
        values = np.array([parse_number(token, line_number) for token in tokens])
        if len(values) % 2 or len(values) < 2:
            raise ShapefinderError(
                f"line {line_number}: {len(values)} numbers are not pairs of x and y: are they 3D?"
            )
        values[abs(values) == MORPHOJ_MISSING_CODE] = np.nan
        specimen = Specimen(
            landmarks=discard_if_all_missing(convert_from_xy(values)),
            id=get_id_from_label(cells[id_column]),
            name=cells[id_column],
            attributes=attributes,
        )
        photos.append(Photo(parse_stored_path(cells[id_column]), UNKNOWN_SHAPE, (specimen,)))
    return ParsedAnnotations(apply_specimen_table(photos, file.path), y_up=True, y_axis_basis="convention")


def _split_header(file: AnnotationFile) -> tuple[list[str], list[Row]]:
    """Return the column titles, which may be absent, and the data rows."""
    if is_morphoj_export(file):
        (_, titles), *rows = file.parse_table(_is_export_header)
        return titles, rows
    # A specimen's row has its separator at least twice, which a title line seldom does.
    lines = split_lines(file.text)
    separator = next((symbol for symbol in "\t;" if any(line.count(symbol) > 1 for line in lines)), ",")
    rows = list(read_table_rows(file.text, separator))
    check_thousands([(line_number, cells[1:]) for line_number, cells in rows], separator)
    for index, (_, cells) in enumerate(rows):
        if sum(map(bool, cells[1:])) > 1 and any(re.match(r"-?\d", cell) for cell in cells[1:]):
            headers = [titles for _, titles in rows[:index] if len(titles) == len(cells) and all(titles[1:])]
            return headers[0] if headers else [], rows[index:]
    return [], []


def _find_coordinate_columns(titles: Sequence[str], id_column: int) -> list[int]:
    """Return the columns of MorphoJ's own series, else of the only numbered series, else all but sizes."""
    candidates = {index: title for index, title in enumerate(titles) if index != id_column}
    matches = {
        index: match for index, title in candidates.items() if (match := _NUMBERED_TITLE.fullmatch(title))
    }
    series = defaultdict(list)
    for index in sorted(matches, key=lambda index: int(matches[index][2])):
        series[matches[index][1].lower()].append(index)
    for prefix in _EXPORTED_SERIES:
        if prefix in series:
            return series[prefix]
    if len(series) == 1 and len(columns := next(iter(series.values()))) > 1:
        return columns
    return [index for index, title in candidates.items() if not _SIZE_TITLE.fullmatch(title)]


def _is_classifier(title: str) -> bool:
    return bool(title) and not (title.lower().startswith(_EXPORTED_SERIES) or _SIZE_TITLE.fullmatch(title))


def write_morphoj(dataset: Dataset, path: Path) -> Export:
    """Encode each complete specimen's ID, then x1, y1 and so on, in physical units if all have a scale."""
    matrix = build_shape_matrix(dataset)
    is_complete = np.array([not np.isnan(xy).any() for xy in matrix.xy], dtype=bool)
    if len(is_complete) and not is_complete.any():
        raise ShapefinderError("every specimen lacks a landmark: write the geomorph format, which has NA")
    indices = np.flatnonzero(is_complete).tolist()
    lines = []
    for index in indices:
        values = matrix.xy[index].ravel() * (matrix.scales[index] if matrix.scales else 1)
        lines.append("\t".join([matrix.ids[index], *map(format_number, values.tolist())]) + "\n")
    notes = list(matrix.notes)
    if omitted_ids := [matrix.ids[index] for index in np.flatnonzero(~is_complete)]:
        notes.append(
            f"Left out for lacking a landmark: {format_truncated_list(omitted_ids, MAX_LISTED_ITEMS)}"
        )
    return Export(
        [(path, "".join(lines).encode(errors="replace")), encode_specimen_table(matrix, path, indices)], notes
    )
