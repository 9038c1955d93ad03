"""Writing of ImageJ RoiSets, in the coordinates of the pixels as stored."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.coordinates import PIXEL_CENTRE, discard_if_all_missing
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.metadata import METADATA_KEY, encode_metadata, format_json
from shapefinder.io.formats.naming import format_photo_path, make_output_paths, make_unique
from shapefinder.io.formats.stored_pixels import convert_to_stored_pixels
from shapefinder.io.images.reading import read_hyperstack_shape
from shapefinder.io.serialization.archive import add_member

_MIN_COORDINATE, _MAX_COORDINATE = -5_000, 60_000
"""ImageJ stores a ROI's bounds in 16 bits."""


def write_imagej(dataset: Dataset, path: Path) -> Export:
    """Encode a RoiSet for each image in a directory, or one RoiSet in which each image is a slice."""
    photos_by_path: dict[Path, list[Photo]] = {photo.path: [] for photo in dataset.photos}
    for photo in dataset.photos:
        if specimens := tuple(specimen for specimen in photo.specimens if not specimen.ignored):
            photos_by_path[photo.path].append(convert_to_stored_pixels(replace(photo, specimens=specimens)))
    if path.suffix and not path.is_dir():
        note = "The ROIs are on a slice for each photo. Name a directory to get a RoiSet for each."
        content = _encode_roi_set(list(photos_by_path.values()), path.parent)
        return Export([(path, content)], [note] if len(photos_by_path) > 1 else [])
    images = [photos for photos in photos_by_path.values() if photos]
    targets = make_output_paths(path, [replace(photos[0], frame=None) for photos in images], "_RoiSet.zip")
    return Export(
        (target, _encode_roi_set([photos], target.parent))
        for target, photos in zip(targets, images, strict=True)
    )


def _encode_roi_set(images: Sequence[Sequence[Photo]], directory: Path) -> bytes:
    """Encode the specimens of `images`, each of which is a list of the frames of one file."""
    rois: list[ImagejRoi] = []
    for image_number, photos in enumerate(images, 1):
        for photo in photos:
            position = _get_position(photo, image_number if len(images) > 1 else 0)
            for specimen in photo.specimens:
                metadata = encode_metadata(specimen) | ({} if photo.complete else {"complete": False})
                properties = {
                    "image": format_photo_path(photo, directory),
                    "category": specimen.category,
                    "specimen": str(len(rois)),
                    METADATA_KEY: format_json(metadata),
                }
                properties |= {} if photo.frame is None else {"frame": str(photo.frame)}
                for name_suffix, roi, roi_properties in _list_rois(specimen):
                    roi.name = _sanitize_text(f"{specimen.id}{name_suffix}")
                    items = (properties | roi_properties).items()
                    roi.props = "".join(f"{key}: {_sanitize_text(value)}\n" for key, value in items)
                    roi.position, roi.z_position, roi.t_position = position
                    rois.append(roi)
    buffer = BytesIO()
    member_names = make_unique([re.sub(r"[^\w-]", "_", roi.name) for roi in rois])
    with ZipFile(buffer, "w") as archive:
        for roi, name in zip(rois, member_names, strict=True):
            add_member(archive, f"{name}.roi", roi.tobytes())
    return buffer.getvalue()


def _get_position(photo: Photo, default_slice: int) -> tuple[int, int, int]:
    """Return the slice in a plain stack, and the depth and time in a hyperstack: from 1, with 0 for any."""
    if photo.frame is None:
        return default_slice, 0, 0
    lengths = read_hyperstack_shape(photo.path) if photo.path.exists() else (1, 1, 1)
    if sum(length > 1 for length in lengths) < 2:
        return photo.frame + 1, 0, 0
    time, depth = divmod(photo.frame, lengths[1])
    return 0, depth + 1, time + 1


def _sanitize_text(text: str) -> str:
    """Replace control characters, and those beyond 16 bits, whose length roifile miscounts."""
    return re.sub(r"[^\x20-\ud7ff\ue000-\uffff]", "_", text)


def _list_rois(specimen: Specimen) -> Iterator[tuple[str, ImagejRoi, dict[str, str]]]:
    """Yield each ROI of a specimen, with the suffix of its name and its own properties."""
    if specimen.outline is not None:
        yield "", _make_polygon_roi(ROI_TYPE.POLYGON, specimen.outline + PIXEL_CENTRE), {}
    elif specimen.box is not None:
        top, left, bottom, right = (edge + PIXEL_CENTRE for edge in specimen.box)
        roi = _make_bounded_roi(ROI_TYPE.RECT, np.array([[left, top], [right, bottom]]))
        roi.xd, roi.yd, roi.widthd, roi.heightd = left, top, right - left, bottom - top
        yield "", roi, {}
    if (landmarks := discard_if_all_missing(specimen.landmarks)) is not None:
        is_missing = np.isnan(landmarks).any(axis=1)
        properties = (
            {"missing": " ".join(map(str, np.flatnonzero(is_missing) + 1))} if is_missing.any() else {}
        )
        yield "-landmarks", _make_polygon_roi(ROI_TYPE.POINT, landmarks[~is_missing]), properties
    for number, curve in enumerate(map(drop_missing_points, specimen.curves), 1):
        if len(curve):
            yield f"-curve{number}", _make_polygon_roi(ROI_TYPE.POLYLINE, curve), {"curve": f"curve {number}"}


def _make_polygon_roi(roi_type: ROI_TYPE, points: Array) -> ImagejRoi:
    xy = points[:, ::-1]
    roi = _make_bounded_roi(roi_type, xy)
    roi.n_coordinates = len(xy)
    roi.subpixel_coordinates = xy.astype(np.float32)
    roi.integer_coordinates = (np.floor(xy) - [roi.left, roi.top]).astype(np.int32)
    return roi


def _make_bounded_roi(roi_type: ROI_TYPE, xy: Array) -> ImagejRoi:
    if xy.min() < _MIN_COORDINATE or xy.max() > _MAX_COORDINATE:
        raise ShapefinderError(
            f"ImageJ ROIs hold coordinates from {_MIN_COORDINATE:,} to {_MAX_COORDINATE:,} only: write .json"
        )
    roi = ImagejRoi(roitype=roi_type, options=ROI_OPTIONS.SUB_PIXEL_RESOLUTION)
    roi.left, roi.top = np.floor(xy.min(axis=0)).astype(int).tolist()
    roi.right, roi.bottom = np.ceil(xy.max(axis=0)).astype(int).tolist()
    return roi
