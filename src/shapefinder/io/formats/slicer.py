"""3D Slicer's markups, `.mrk.json` and `.fcsv`, placed on a 2D image.

Slicer loads such an image with a spacing of 1, so LPS positions are the column and row of a pixel's centre.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, ParsedAnnotations
from shapefinder.io.tables import read_table_rows
from shapefinder.io.text import parse_number

_MAX_DEPTH_RANGE = 1.0
"""The thickness of the slice that a 2D image occupies."""
_DEFAULT_LABEL = re.compile(r"(.+)-(\d+)")
_FCSV_LABEL_COLUMN = 11


def is_slicer_markups(file: AnnotationFile) -> bool:
    """Return whether `file` is a markups file in either encoding."""
    return bool(re.search(r'"markups"\s*:|^# Markups fiducial file', file.text))


def read_slicer_markups(file: AnnotationFile) -> ParsedAnnotations:
    """Read point lists as landmarks, closed curves as outlines, and lines and open curves as curves."""
    is_fcsv = file.path.suffix.lower() == ".fcsv"
    markups = [_parse_fcsv(file.text)] if is_fcsv else file.parse_json()["markups"]
    shapes = [shape for index, markup in enumerate(markups) for shape in _decode_markup(markup, index)]
    path = Path(re.sub(r"(?i)\.mrk$", "", file.path.stem))
    photo = Photo(path, UNKNOWN_SHAPE, complete=bool(shapes))
    return replace(assemble_annotations([(photo, shapes)]), named_after_file=True, ignores_exif=True)


def _parse_fcsv(text: str) -> dict[str, Any]:
    """Return the point list in the structure of a JSON markup."""
    is_lps = re.search(r"(?im)^# *CoordinateSystem *= *(LPS|1)", text)
    control_points = [
        {
            "position": [parse_number(cell, line_number) for cell in cells[1:4]],
            "label": cells[_FCSV_LABEL_COLUMN] if len(cells) > _FCSV_LABEL_COLUMN else "",
        }
        for line_number, cells in read_table_rows(text, ",")
        if not cells[0].startswith("#")
    ]
    return {
        "type": "Fiducial",
        "coordinateSystem": "LPS" if is_lps else "RAS",
        "controlPoints": control_points,
    }


def _decode_markup(markup: dict[str, Any], index: int) -> list[DrawnShape]:
    control_points = markup.get("controlPoints") or []
    is_defined = [point.get("positionStatus", "defined") == "defined" for point in control_points]
    if not any(is_defined):
        return []
    positions = np.full((len(control_points), 3), np.nan)
    positions[is_defined] = [
        point["position"] for point, defined in zip(control_points, is_defined, strict=True) if defined
    ]
    if np.ptp(positions[is_defined, 2]) > _MAX_DEPTH_RANGE:
        raise ShapefinderError(THREE_D_MESSAGE)
    sign = -1 if markup.get("coordinateSystem") == "RAS" else 1
    points = convert_from_xy(sign * positions[:, :2], pixel_centre=0)
    match markup["type"]:
        case "ClosedCurve":
            return [DrawnShape("outline", points[is_defined])]
        case "Curve" | "Line" | "Angle":
            return [DrawnShape("curve", points[is_defined])]
        case "Fiducial":
            labels = [str(point.get("label") or "") for point in control_points]
            # Default labels repeat the list's name, which differs between files, and count deleted points.
            has_default_labels = len({_DEFAULT_LABEL.sub(r"\1", label) for label in labels}) == 1
            if has_default_labels or len(set(labels)) < len(labels):
                return [DrawnShape("landmarks", points)]
            return [
                DrawnShape("point", point[None], label, group=index)
                for point, label, defined in zip(points, labels, is_defined, strict=True)
                if defined
            ]
    raise ShapefinderError(f"the markup type {markup['type']!r} is not supported")
