"""Reading of ImageJ's .roi and RoiSet.zip files.

Areas count from the image's corner, points and lines from pixel centres, before EXIF rotation. ImageJ
stores no image name, so it is taken from the file's name; our own ROIs hold it in a property.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from shapefinder.core.data.dataset import UNKNOWN_SHAPE
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_annotations, make_point_shape
from shapefinder.io.formats.exchange import HyperstackRecord, ParsedAnnotations, validate_frame
from shapefinder.io.formats.masks import make_inscribed_ellipse
from shapefinder.io.formats.metadata import METADATA_KEY
from shapefinder.io.limits import MAX_NAMED_LANDMARKS, MAX_VERTICES, check_archive, check_limit
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.serialization.archive import read_member
from shapefinder.io.text import read_bytes

# Without a handler, roifile's warnings on a damaged file would be printed above our error message.
logging.getLogger("roifile").addHandler(logging.NullHandler())

_NAME_AFFIX = re.compile(r"(?i)^roiset[\s._-]*|[\s._-]*roiset$|[\s._-]rois?$")
_ROI_MEMBER = re.compile(r"(?i)(^|/)[^./][^/]*\.roi$")
_LINE_TYPES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
_NON_GEOMETRIC_SUBTYPES = (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.ARROW, ROI_SUBTYPE.IMAGE)
_SPLINE_SAMPLES_PER_SEGMENT = 16


class _Position(NamedTuple):
    """A position in a stack, as `HyperstackRecord` holds it."""

    frame: int | None = None
    time: int = 0
    counts_channels: bool = False


def is_imagej(file: AnnotationFile) -> bool:
    """Return False only for an intact zip file without ROIs, so that a damaged RoiSet is not skipped."""
    with suppress(BadZipFile), ZipFile(file.path) as archive:
        return any(map(_ROI_MEMBER.search, archive.namelist()))
    return True


def read_imagej(file: AnnotationFile) -> ParsedAnnotations:
    """Read ROIs. A multi-point ROI holds a specimen's landmarks, and joins the outline that it lies on."""
    shapes: dict[tuple[str, _Position], list[DrawnShape]] = defaultdict(list)
    default_image = _NAME_AFFIX.sub("", file.path.stem)
    all_properties = []
    for index, roi in enumerate(_read_rois(file.path)):
        if roi.subtype not in _NON_GEOMETRIC_SUBTYPES:
            properties = _parse_properties(roi)
            all_properties.append(properties)
            for position, shape in _decode_roi(roi, properties, index):
                shapes[properties.get("image", default_image), position].append(shape)
    records = [
        (HyperstackRecord(parse_stored_path(image), UNKNOWN_SHAPE, **position._asdict()), group)
        for (image, position), group in shapes.items()
    ]
    # Version 0.1 wrote the image's name but no metadata, and coordinates after EXIF rotation.
    is_upright = any(
        "image" in properties and METADATA_KEY not in properties for properties in all_properties
    )
    return replace(
        assemble_annotations(records),
        named_after_file=not all("image" in properties for properties in all_properties),
        ignores_exif=not is_upright,
    )


def _read_rois(path: Path) -> Iterator[ImagejRoi]:
    content = read_bytes(path)
    if content.startswith(b"Iout"):
        yield ImagejRoi.frombytes(content)
        return
    with ZipFile(BytesIO(content)) as archive:
        check_archive(archive)
        names = list(filter(_ROI_MEMBER.search, archive.namelist()))
        if not names:
            raise ShapefinderError("is a zip file without ImageJ ROIs")
        for name in names:
            yield ImagejRoi.frombytes(read_member(archive, name))


def _parse_properties(roi: ImagejRoi) -> dict[str, str]:
    parts = (line.partition(": ") for line in roi.props.split("\n"))
    return {key: value for key, separator, value in parts if separator}


def _decode_roi(roi: ImagejRoi, properties: dict[str, str], index: int) -> list[tuple[_Position, DrawnShape]]:
    position = _decode_position(roi, properties)
    fields: dict[str, Any] = {
        "group": properties.get("specimen"),
        "metadata": json.loads(properties.get(METADATA_KEY, "{}")),
    }
    if roi.roitype == ROI_TYPE.POINT:
        return [
            (
                _Position(plane - 1, counts_channels=True) if plane else position,
                make_point_shape(points, **fields),
            )
            for plane, points in _split_points(roi, properties)
        ]
    if roi.roitype in _LINE_TYPES and not roi.composite:
        points = _apply_spline_fit(roi, convert_from_xy(roi.coordinates(), pixel_centre=0), closed=False)
        return [(position, DrawnShape("curve", points, properties.get("curve", ""), **fields))]

    fields["label"] = properties.get("category", "")
    if roi.composite:
        fields["group"] = fields["group"] or index
        polygons = roi.coordinates(multi=True)
        return [(position, DrawnShape("outline", convert_from_xy(polygon), **fields)) for polygon in polygons]
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        subpixel_corners = [roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd]
        corners = convert_from_xy(
            subpixel_corners if roi.subpixelrect else [roi.left, roi.top, roi.right, roi.bottom]
        )
        if roi.roitype == ROI_TYPE.RECT:
            return [(position, DrawnShape("box", corners, **fields))]
        return [(position, DrawnShape("outline", make_inscribed_ellipse(corners), **fields))]
    outline = _apply_spline_fit(roi, convert_from_xy(roi.coordinates()), closed=True)
    return [(position, DrawnShape("outline", outline, **fields))]


def _decode_position(roi: ImagejRoi, properties: dict[str, str]) -> _Position:
    """ImageJ counts positions from 1, with 0 for a ROI that belongs to every slice."""
    if "image" in properties:
        return _Position(validate_frame(int(properties["frame"])) if "frame" in properties else None)
    if roi.z_position or roi.t_position:
        return _Position(max(roi.z_position - 1, 0), max(roi.t_position - 1, 0))
    return _Position(roi.position - 1, counts_channels=True) if roi.position > 0 else _Position()


def _split_points(roi: ImagejRoi, properties: dict[str, str]) -> list[tuple[int, Array]]:
    """Return the plane, from 1 or else 0, and the points of each plane and counter of a multi-point ROI."""
    points = convert_from_xy(roi.coordinates(), pixel_centre=0)
    if "missing" in properties:
        missing = np.array(properties["missing"].split(), dtype=int) - 1
        check_limit(len(missing), MAX_NAMED_LANDMARKS, "missing landmarks")
        return [(0, np.insert(points, missing - np.arange(len(missing)), np.nan, axis=0))]
    if roi.counters is None or roi.counter_positions is None or "image" in properties:
        return [(0, points)]
    indices = defaultdict(list)
    for index, key in enumerate(zip(roi.counter_positions.tolist(), roi.counters.tolist(), strict=True)):
        indices[key].append(index)
    # Where each counter has one point, the counters number the landmarks.
    return [(plane, points[indices[plane, counter]]) for plane, counter in sorted(indices)]


def _apply_spline_fit(roi: ImagejRoi, points: Array, closed: bool) -> Array:
    """Return the cubic spline through `points` if the ROI was fitted: only control points are stored."""
    if not roi.options & ROI_OPTIONS.SPLINE_FIT or len(points) < 3:
        return points
    from scipy.interpolate import CubicSpline

    knots = np.concatenate([points, points[:1]]) if closed else points
    knots = knots[np.r_[True, np.diff(knots, axis=0).any(axis=1)]]
    # ImageJ spaces the knots by the square root of their distance.
    parameters = np.r_[0, np.cumsum(np.sqrt(np.linalg.norm(np.diff(knots, axis=0), axis=1)))]
    spline = CubicSpline(parameters, knots, bc_type="periodic" if closed else "natural")
    sample_count = min(_SPLINE_SAMPLES_PER_SEGMENT * len(knots), MAX_VERTICES)
    samples: Array = spline(np.linspace(0, parameters[-1], sample_count, endpoint=not closed))
    return samples
