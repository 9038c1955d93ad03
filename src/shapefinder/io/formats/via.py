"""JSON exports and projects of the VGG Image Annotator (VIA) 1 and 2: x and y from the top left corner."""

import re
from typing import Any

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations
from shapefinder.io.formats.exchange import ParsedAnnotations
from shapefinder.io.formats.masks import make_inscribed_ellipse, rotate_points
from shapefinder.io.path_resolution import parse_stored_path

_PROJECT_KEY = "_via_img_metadata"
_LABEL_KEYS = ("label", "class", "category", "landmark", "name", "type")


def is_via(file: AnnotationFile) -> bool:
    """Return whether `file` has VIA's keys."""
    return all(re.search(rf'"{key}"\s*:', file.text) for key in ("filename", "regions"))


def read_via(file: AnnotationFile) -> ParsedAnnotations:
    """Read each image's regions. VIA lists every opened image, so one without regions is not annotated."""
    document = file.parse_json()
    entries = document.get(_PROJECT_KEY, document) if isinstance(document, dict) else document
    records = []
    for entry in _list_values(entries):
        with add_path_to_errors(f"{file.path}: {entry['filename']}", "is not a valid VIA entry"):
            file_attributes = _decode_attributes(entry.get("file_attributes"))
            shapes = [_decode_region(region, file_attributes) for region in _list_values(entry["regions"])]
        photo = Photo(parse_stored_path(entry["filename"]), UNKNOWN_SHAPE, complete=bool(shapes))
        records.append((photo, shapes))
    return assemble_annotations(records)


def _list_values(container: Any) -> list[Any]:
    """VIA 1 stores its sequences as objects."""
    return list(container.values() if isinstance(container, dict) else container)


def _decode_attributes(attributes: dict[str, Any] | None) -> dict[str, str]:
    """Return the non-empty attributes. The value of a checkbox attribute lists its checked options."""
    return {
        key: ", ".join(option for option in value if value[option]) if isinstance(value, dict) else str(value)
        for key, value in (attributes or {}).items()
        if value not in (None, "", {})
    }


def _decode_region(region: dict[str, Any], file_attributes: dict[str, str]) -> DrawnShape:
    geometry, attributes = region["shape_attributes"], _decode_attributes(region.get("region_attributes"))
    label_keys = [key for candidate in _LABEL_KEYS for key in attributes if key.lower() == candidate]
    label = attributes.pop(label_keys[0]).strip() if label_keys else ""
    attributes = file_attributes | attributes
    fields: dict[str, Any] = {"label": label, "metadata": {"attributes": attributes} if attributes else {}}
    match geometry["name"]:
        case "polygon" | "polyline":
            points = convert_from_xy(np.column_stack([geometry["all_points_x"], geometry["all_points_y"]]))
            return DrawnShape("outline" if geometry["name"] == "polygon" else "curve", points, **fields)
        case "point":
            return DrawnShape("point", convert_from_xy([geometry["cx"], geometry["cy"]]), **fields)
        case "rect":
            x, y, width, height = (float(geometry[key]) for key in ("x", "y", "width", "height"))
            return DrawnShape("box", convert_from_xy([x, y, x + width, y + height]), **fields)
        case "circle" | "ellipse":
            centre = convert_from_xy([geometry["cx"], geometry["cy"]])[0]
            radii = np.array([geometry[key if key in geometry else "r"] for key in ("ry", "rx")], dtype=float)
            outline = make_inscribed_ellipse(np.array([centre - radii, centre + radii]))
            rotation = np.degrees(float(geometry.get("theta", 0)))
            return DrawnShape("outline", rotate_points(outline, centre, rotation), **fields)
    raise ShapefinderError(f"the region shape {geometry['name']!r} is unknown")
