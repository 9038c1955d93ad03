"""NTSYS matrices, as tpsUtil writes them: a row for each specimen, with y up."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing, mark_missing_points
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, ParsedAnnotations
from shapefinder.io.formats.landmark_table import get_id_from_label
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.text import MAX_QUOTED_LENGTH, parse_number, split_lines

# L after a count announces a list of labels; B and E put a label at the beginning or end of each row.
_PARAMETER_LINE = re.compile(
    r"1\s+(?P<row_count>\d+)(?P<row_labels>[LBE]?)\s+(?P<column_count>\d+)(?P<column_labels>L?)"
    r"\s+(?:0|1\s+(?P<missing_code>\S+))(?:\s+DIM\s*=\s*(?P<dimension>\d))?",
    re.IGNORECASE,
)
_COMMENT_PREFIXES = ('"', "'")


def read_nts(file: AnnotationFile) -> ParsedAnnotations:
    """Read a rectangular matrix. One with two columns holds the landmarks of the file's own photo."""
    numbered_lines = enumerate(map(str.strip, split_lines(file.text)), 1)
    lines = [
        (number, line) for number, line in numbered_lines if line and not line.startswith(_COMMENT_PREFIXES)
    ]
    header_number, header = lines[0] if lines else (1, "")
    parameters = _PARAMETER_LINE.fullmatch(header)
    if parameters is None:
        raise ShapefinderError(
            f"line {header_number}: {header[:MAX_QUOTED_LENGTH]!r} is not a parameter line like '1 20L 32 0'"
        )
    row_count, column_count = int(parameters["row_count"]), int(parameters["column_count"])
    if parameters["dimension"] == "3" or column_count % 2:
        raise ShapefinderError(f"line {header_number}: {THREE_D_MESSAGE}")

    tokens = [(token, number) for number, line in lines[1:] for token in line.split()]
    label_mode = parameters["row_labels"].upper()
    list_length = row_count * (label_mode == "L") + column_count * bool(parameters["column_labels"])
    row_length = column_count + (label_mode in ("B", "E"))
    if (
        len(tokens) != (expected_count := list_length + row_count * row_length)
        or not row_count * column_count
    ):
        raise ShapefinderError(
            f"line {header_number}: announces {expected_count} labels and values, but {len(tokens)} follow"
        )
    rows = [tokens[start : start + row_length] for start in range(list_length, len(tokens), row_length)]
    if label_mode in ("B", "E"):
        labels = [row.pop(0 if label_mode == "B" else -1)[0] for row in rows]
    else:
        labels = [token for token, _ in tokens[:row_count]] if label_mode else [""] * row_count
    values = np.array([[parse_number(*token) for token in row] for row in rows])
    if parameters["missing_code"]:
        values[values == parse_number(parameters["missing_code"], header_number)] = np.nan

    is_single_specimen = column_count == 2
    landmarks = [convert_from_xy(row) for row in ([values] if is_single_specimen else values)]
    mark_missing_points(landmarks)
    specimens = [Specimen(landmarks=discard_if_all_missing(points)) for points in landmarks]
    if is_single_specimen:
        photos = [Photo(Path(file.path.stem), UNKNOWN_SHAPE, tuple(specimens))]
    else:
        photos = [
            Photo(parse_stored_path(label), UNKNOWN_SHAPE, (replace(specimen, id=get_id_from_label(label)),))
            for label, specimen in zip(labels, specimens, strict=True)
        ]
    return ParsedAnnotations(
        photos, y_up=True, y_axis_basis="convention", named_after_file=is_single_specimen
    )
