"""CVAT XML 1.1, for images and for video: x and y from the top left corner."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.geometry.boxes import compute_bounding_box, get_box_corners
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations, make_point_shape
from shapefinder.io.formats.exchange import ParsedAnnotations, validate_frame, validate_shape
from shapefinder.io.formats.masks import make_inscribed_ellipse, rotate_points, trace_run_lengths
from shapefinder.io.path_resolution import parse_stored_path

_REVIEW_BY_SOURCE = {"auto": ReviewStatus.UNREVIEWED, "semi-auto": ReviewStatus.CORRECTED}


def is_cvat(file: AnnotationFile) -> bool:
    """Return whether `file` has an <annotations> element."""
    return bool(re.search(r"<annotations[\s>]", file.text))


def read_cvat(file: AnnotationFile) -> ParsedAnnotations:
    """Read the shapes of each image, or of each video frame. Interpolated shapes are unreviewed."""
    root = file.parse_xml()
    records = []
    for image in root.findall("image"):
        shape = validate_shape(image.get("height"), image.get("width"))
        shapes = [shape for element in image for shape in _decode_element(element, element)]
        records.append((Photo(parse_stored_path(image.attrib["name"]), shape), shapes))

    shapes_by_frame: dict[int | None, list[DrawnShape]] = defaultdict(list)
    for track in root.findall("track"):
        for element in track:
            if element.get("outside") != "1":
                shapes_by_frame[validate_frame(int(element.attrib["frame"]))] += _decode_element(
                    element, track
                )
    video_path = parse_stored_path(root.findtext("meta//source") or file.path.stem)
    shape = validate_shape(*(root.findtext(f"meta//original_size/{key}") for key in ("height", "width")))
    records += [(Photo(video_path, shape, frame=frame), shapes) for frame, shapes in shapes_by_frame.items()]
    return assemble_annotations(records)


def _decode_element(element: Element, owner: Element) -> list[DrawnShape]:
    """Decode one shape. `owner` has its label and group: it is the element itself, or its track."""
    review = _REVIEW_BY_SOURCE.get(owner.get("source", ""), ReviewStatus.MANUAL)
    if element.get("keyframe") == "0":
        review = ReviewStatus.UNREVIEWED
    attributes = {child.attrib["name"]: child.text for child in element.findall("attribute")}
    if owner.tag == "track":
        attributes["track"] = owner.get("id")
    metadata: dict[str, Any] = {"review": review} if review != ReviewStatus.MANUAL else {}
    metadata |= {"attributes": attributes} if attributes else {}
    label = owner.get("label", "")
    group: Hashable = None if owner.get("group_id", "0") == "0" else owner.get("group_id")
    fields: dict[str, Any] = {"label": label, "group": group, "metadata": metadata}

    def read_numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    rotation = float(element.get("rotation", 0))
    match element.tag:
        case "polygon" | "polyline" | "points":
            points = convert_from_xy(re.split("[,;]", element.attrib["points"]))
            if element.tag != "points":
                return [DrawnShape("outline" if element.tag == "polygon" else "curve", points, **fields)]
            if len(points) > 1 and group is None:
                metadata["category"] = label or None
            return [make_point_shape(points, **fields)]
        case "skeleton":
            metadata["category"] = label or None
            return [
                replace(shape, group=group or element, metadata=metadata)
                for child in element.findall("points")
                if child.get("outside") != "1"
                for shape in _decode_element(child, child)
            ]
        case "box":
            corners = convert_from_xy(read_numbers("xtl", "ytl", "xbr", "ybr"))
            if not rotation:
                return [DrawnShape("box", corners, **fields)]
            rotated = rotate_points(get_box_corners(compute_bounding_box(corners)), corners.mean(0), rotation)
            return [DrawnShape("box", rotated, **fields)]
        case "ellipse":
            x, y, x_radius, y_radius = read_numbers("cx", "cy", "rx", "ry")
            corners = convert_from_xy([x - x_radius, y - y_radius, x + x_radius, y + y_radius])
            outline = rotate_points(make_inscribed_ellipse(corners), corners.mean(axis=0), rotation)
            return [DrawnShape("outline", outline, **fields)]
        case "mask":
            top, left, height, width = map(int, read_numbers("top", "left", "height", "width"))
            run_lengths = [int(length) for length in element.attrib["rle"].split(",")]
            polygons = trace_run_lengths(run_lengths, (height, width), column_major=False)
            fields["group"] = group or element
            return [DrawnShape("outline", polygon + np.array([top, left]), **fields) for polygon in polygons]
        case "tag":
            return []
    raise ShapefinderError(f"<{element.tag}> is not a 2D CVAT shape")
