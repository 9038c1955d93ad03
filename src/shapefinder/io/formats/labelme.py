"""labelme's JSON: one file for each photo, with x and y from the upright photo's top left corner."""

import re
from base64 import b64decode
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from shapefinder.core.data.dataset import Photo
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import PIXEL_CENTRE, convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations, make_point_shape
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, ParsedAnnotations, validate_shape
from shapefinder.io.formats.masks import make_inscribed_ellipse, select_largest_polygon, trace_mask
from shapefinder.io.formats.metadata import UNREVIEWED
from shapefinder.io.limits import MAX_MASK_PIXELS, check_limit
from shapefinder.io.path_resolution import parse_stored_path

_IGNORE_LABEL = "__ignore__"


def is_labelme(file: AnnotationFile) -> bool:
    """Return whether `file` has labelme's keys, even if it is truncated."""
    return bool(re.search(r'"(shapes|imagePath)"\s*:', file.text))


def read_labelme(file: AnnotationFile) -> ParsedAnnotations:
    """Read a labelme file. A label is the name of a point or line, and the category of an area."""
    document = file.parse_json()
    shapes = []
    for number, entry in enumerate(document["shapes"], 1):
        with add_path_to_errors(f"{file.path}: shape {number}", "is not valid labelme"):
            # labelme saves a shape whose vertices were all removed.
            if entry["points"]:
                shapes.append(_decode_shape(entry))
    path = parse_stored_path(document.get("imagePath") or file.path.stem)
    photo = Photo(path, validate_shape(document.get("imageHeight"), document.get("imageWidth")))
    return assemble_annotations([(photo, shapes)])


def _decode_shape(entry: dict[str, Any]) -> DrawnShape:
    if any(len(point) == 3 for point in entry["points"]):
        raise ShapefinderError(THREE_D_MESSAGE)
    shape_type, points = entry.get("shape_type") or "polygon", convert_from_xy(entry["points"])
    label = "" if entry["label"] is None else str(entry["label"]).strip()
    fields: dict[str, Any] = {
        "label": label,
        "group": entry.get("group_id"),
        "ignored": label == _IGNORE_LABEL,
    }
    if entry.get("score") is not None:
        fields["metadata"] = UNREVIEWED
    match shape_type:
        case "polygon" | "oriented_rectangle":
            return DrawnShape("outline", points, **fields)
        case "rectangle":
            return DrawnShape("box", points, **fields)
        case "line" | "linestrip":
            return DrawnShape("curve", points, **fields)
        case "point" | "points":
            return make_point_shape(points, **fields)
        case "circle":
            centre, radius = points[0], np.hypot(*(points[1] - points[0]))
            corners = np.array([centre - radius, centre + radius])
            return DrawnShape("outline", make_inscribed_ellipse(corners), **fields)
        case "mask":
            with Image.open(BytesIO(b64decode(entry["mask"])), formats=["PNG"]) as image:
                check_limit(image.width * image.height, MAX_MASK_PIXELS, "pixels in a mask")
                mask = np.array(image.convert("L")) > 0
            outline, _ = select_largest_polygon(
                trace_mask(mask, *np.floor(points.min(axis=0) + PIXEL_CENTRE))
            )
            if outline is None:
                return DrawnShape("box", points, **fields)
            return DrawnShape("outline", outline, **fields)
    raise ShapefinderError(f"its shape_type {shape_type!r} is unknown")
