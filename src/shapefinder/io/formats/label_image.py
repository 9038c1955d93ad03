"""Label images: 0 is background, and each other value or colour is one object."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.polygons import rasterize_polygon
from shapefinder.core.morphometrics.measurements import get_body_outline
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.discovery import LABELS_SUFFIX, get_image_stem
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.exchange import Export, ParsedAnnotations
from shapefinder.io.formats.masks import select_largest_polygon, trace_mask
from shapefinder.io.formats.metadata import (
    METADATA_KEY,
    apply_photo_metadata,
    encode_photo_metadata,
    format_json,
)
from shapefinder.io.formats.naming import make_output_paths
from shapefinder.io.images.reading import count_frames, read_labels
from shapefinder.io.limits import MAX_PIXELS, check_limit

_NAME_SUFFIX = re.compile(r"(?i)[\s._-]((cp_)?masks?|labels?|seg(mentation)?|gt|instances?)$")
"""What a label image's name adds to its photo's."""
_MIN_BACKGROUND_BORDER_FRACTION = 0.9
# A photo has many connected components for each value, most of them only a few pixels large.
_MAX_COMPONENTS_PER_VALUE, _MIN_PIXELS_PER_COMPONENT, _MIN_COMPONENT_LIMIT = 20, 5, 10


def is_named_as_labels(file: AnnotationFile) -> bool:
    """Return whether the name of `file` has a suffix such as `_mask` or `_labels`."""
    return bool(_NAME_SUFFIX.search(get_image_stem(file.path)))


def read_label_image(file: AnnotationFile) -> ParsedAnnotations:
    """Read an outline for each object of each frame."""
    frame_count = count_frames(file.path)
    metadata = _read_metadata(file.path)
    photo_path = Path(_NAME_SUFFIX.sub("", get_image_stem(file.path)))
    if metadata and not is_named_as_labels(file):
        photo_path = Path(metadata["image"])
    photos = []
    for frame in range(frame_count):
        values = read_labels(file.path, frame)
        shape = (values.shape[0], values.shape[1])
        photo = Photo(photo_path, shape, tuple(extract_specimens(values)), frame if frame_count > 1 else None)
        # Frames that our export does not describe were only written to keep the others in position.
        default = {"complete": False, "specimens": []} if metadata else None
        photos.append(apply_photo_metadata(photo, metadata.get(str(frame), default)))
    return ParsedAnnotations(photos, named_after_file=True)


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata that we embed in our own label images: the photo's name, and each frame's."""
    text = None
    if path.suffix.lower() == ".png":
        with Image.open(path) as image:
            text = image.info.get(METADATA_KEY)
    elif path.suffix.lower() in (".tif", ".tiff"):
        from tifffile import TiffFile

        with TiffFile(path) as tiff:
            text = (tiff.shaped_metadata or [{}])[0].get(METADATA_KEY)
    return dict(json.loads(text)) if text else {}


def extract_specimens(values: Array) -> Iterator[Specimen]:
    """Trace the objects of a label image.

    Parameters
    ----------
    values : (rows, columns) or (rows, columns, samples) ndarray
        Integer labels or colours. In a mask of two values, each connected component is an object.

    Yields
    ------
    Specimen
        Each object's outline, in order of value.
    """
    from scipy.ndimage import find_objects
    from skimage.measure import label

    values = np.atleast_3d(values)
    if not np.isfinite(values).all() or (values.dtype.kind == "f" and (values % 1).any()):
        raise ShapefinderError("is not a label image: its values are not integers")
    codes = values[..., 0].astype(np.int64)
    if values.shape[2] >= 3:
        codes = (codes << 32) + (values[..., 1].astype(np.int64) << 16) + values[..., 2].astype(np.int64)
    unique_codes = np.unique(codes)
    border = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    border_codes, border_counts = np.unique(border, return_counts=True)
    # Masks are also drawn black on white, and some programs label the background 1.
    has_uniform_border = border_counts.max() > _MIN_BACKGROUND_BORDER_FRACTION * len(border)
    is_border_background = has_uniform_border and (len(unique_codes) <= 2 or 0 not in unique_codes)
    foreground = codes != (border_codes[border_counts.argmax()] if is_border_background else 0)
    if len(unique_codes) <= 2:
        codes = label(foreground)
    else:
        codes = (np.searchsorted(unique_codes, codes) + 1) * foreground
        max_component_count = min(
            _MAX_COMPONENTS_PER_VALUE * len(unique_codes),
            foreground.sum() / _MIN_PIXELS_PER_COMPONENT + _MIN_COMPONENT_LIMIT,
        )
        if label(codes).max() > max_component_count:
            raise ShapefinderError(
                "is not a label image: its values are scattered, as in a photo; "
                "name the annotation file itself"
            )
    for number, window in enumerate(find_objects(codes), 1):
        if window:
            polygons = trace_mask(codes[window] == number, window[0].start, window[1].start)
            outline, box = select_largest_polygon(polygons)
            yield Specimen(outline=outline, box=box)


def write_label_images(dataset: Dataset, path: Path) -> Export:
    """Encode a 16-bit TIFF for each image file, or a PNG for each frame."""
    omitted_count = sum(
        get_body_outline(specimen, dataset.scheme) is None for _, specimen in dataset.specimens()
    )
    if 0 < omitted_count == dataset.specimen_count:
        raise ShapefinderError("a label image needs outlines, and these specimens have none")
    notes = [f"Left out {omitted_count} of the specimens: they have no outline."] if omitted_count else []
    is_png = path.suffix.lower() == ".png"
    photos_by_file: dict[tuple[Path, int | None], list[Photo]] = defaultdict(list)
    for photo in dataset.photos:
        photos_by_file[photo.path, photo.frame if is_png else None].append(photo)
    images = [replace(photos[0], frame=frame) for (_, frame), photos in photos_by_file.items()]
    targets = make_output_paths(path, images, LABELS_SUFFIX + (".png" if is_png else ".tif"))
    encode = _encode_png if is_png else _encode_tiff
    contents = (encode(photos, dataset.scheme) for photos in photos_by_file.values())
    return Export(zip(targets, contents, strict=True), notes)


def rasterize_labels(photo: Photo, scheme: Scheme) -> Array:
    """Return the photo's (rows, columns) uint16 label image.

    A pixel belongs to an outline that contains its centre. A specimen's value is its number in the photo,
    from 1. Where two overlap, the earlier one is on top.
    """
    check_limit(photo.shape[0] * photo.shape[1], MAX_PIXELS, "pixels in a label image")
    specimens = [specimen for specimen in photo.specimens if not specimen.ignored]
    check_limit(len(specimens), np.iinfo(np.uint16).max, "objects in a label image")
    labels = np.zeros(photo.shape, np.uint16)
    for number, specimen in reversed(list(enumerate(specimens, 1))):
        if (outline := get_body_outline(specimen, scheme)) is not None:
            corners = [outline.min(axis=0), outline.max(axis=0) + 1]
            (top, left), (bottom, right) = np.clip(corners, 0, photo.shape).astype(int)
            mask = rasterize_polygon(outline - np.array([top, left]), (bottom - top, right - left))
            labels[top:bottom, left:right][mask] = number
    return labels


def _format_metadata(photos_by_frame: dict[int, Photo], scheme: Scheme) -> str:
    metadata: dict[str, Any] = {}
    for frame, photo in photos_by_frame.items():
        outlines = [
            (specimen, outline)
            for specimen in photo.specimens
            if not specimen.ignored and (outline := get_body_outline(specimen, scheme)) is not None
        ]
        metadata |= {"image": photo.path.name, str(frame): encode_photo_metadata(photo.complete, outlines)}
    return format_json(metadata)


def _encode_png(photos: Sequence[Photo], scheme: Scheme) -> bytes:
    buffer, text_chunks = BytesIO(), PngImagePlugin.PngInfo()
    text_chunks.add_text(METADATA_KEY, _format_metadata({0: photos[0]}, scheme))
    Image.fromarray(rasterize_labels(photos[0], scheme)).save(buffer, "PNG", pnginfo=text_chunks)
    return buffer.getvalue()


def _encode_tiff(photos: Sequence[Photo], scheme: Scheme) -> bytes:
    """Write every frame of a stack, so that the labels line up with it."""
    from tifffile import imwrite

    photos_by_frame, first = {photo.frame or 0: photo for photo in photos}, photos[0]
    is_stack_file = first.frame is not None and first.path.exists()
    frame_count = max(max(photos_by_frame) + 1, count_frames(first.path) if is_stack_file else 1)
    empty_photo = replace(first, specimens=())
    buffer = BytesIO()
    imwrite(
        buffer,
        (rasterize_labels(photos_by_frame.get(frame, empty_photo), scheme) for frame in range(frame_count)),
        shape=first.shape if frame_count == 1 else (frame_count, *first.shape),
        dtype=np.uint16,
        photometric="minisblack",
        compression="zlib",
        metadata={METADATA_KEY: _format_metadata(photos_by_frame, scheme)},
    )
    return buffer.getvalue()
