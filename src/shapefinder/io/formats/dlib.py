"""dlib and imglab XML: pixel indices from the top left."""

import re
from xml.etree.ElementTree import Element

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, convert_xywh_to_box
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    ParsedAnnotations,
    arrange_named_landmarks,
    validate_shape,
)
from shapefinder.io.path_resolution import parse_stored_path


def is_dlib(file: AnnotationFile) -> bool:
    """Return whether `file` has dlib's elements."""
    return bool(re.search(r"<dataset[\s>]", file.text)) and "<images" in file.text


def read_dlib(file: AnnotationFile) -> ParsedAnnotations:
    """Read a dlib data set. A part that a box lacks is a missing landmark."""
    root = file.parse_xml()
    if root.tag != "dataset":
        raise ShapefinderError(f"is not dlib, CVAT or Pascal VOC XML: its root element is <{root.tag}>")
    images = list(root.iter("image"))
    scheme, landmarks = arrange_named_landmarks(
        [_decode_parts(box, image) for image in images for box in image.findall("box")]
    )
    remaining_landmarks = iter(landmarks)
    photos = []
    for image in images:
        specimens = tuple(
            Specimen(
                box=_decode_box(box, has_landmarks=points is not None),
                landmarks=points,
                category=(box.findtext("label") or "").strip() or Specimen.category,
                ignored=box.get("ignore") == "1",
            )
            for box, points in zip(image.findall("box"), remaining_landmarks, strict=False)
        )
        shape = validate_shape(image.get("height"), image.get("width"))
        photos.append(Photo(parse_stored_path(image.attrib["file"]), shape, specimens))
    return ParsedAnnotations(photos, scheme)


def _decode_parts(box: Element, image: Element) -> dict[str, Array]:
    points = {}
    for part in box.findall("part"):
        name = part.attrib["name"].strip()
        name = str(int(name)) if name.isdecimal() else name
        if "z" in part.attrib:
            raise ShapefinderError(THREE_D_MESSAGE)
        if name in points:
            raise ShapefinderError(f"a box of {image.get('file')} has two parts named {name}")
        points[name] = convert_from_xy([part.attrib["x"], part.attrib["y"]], pixel_centre=0)[0]
    return points


def _decode_box(box: Element, has_landmarks: bool) -> Box | None:
    left, top, width, height = (float(box.attrib[key]) for key in ("left", "top", "width", "height"))
    # ml-morph writes a box around the whole photo, from (1, 1), which says nothing about the specimen.
    if has_landmarks and max(abs(left), abs(top)) <= 1:
        return None
    return convert_xywh_to_box(left, top, width, height)
