"""The results of readers and writers, and validation of the values that readers put into them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import normalize_name
from shapefinder.io.formats.coordinates import discard_if_all_missing
from shapefinder.io.limits import MAX_COORDINATE, MAX_NAMED_LANDMARKS, MAX_POINTS, check_limit

THREE_D_MESSAGE = "holds 3D landmarks, and only 2D ones can be used"


@dataclass(frozen=True, eq=False)
class ParsedAnnotations:
    """The content of one file, before its records are matched with image files.

    Attributes
    ----------
    photos : sequence of Photo
        The records, with paths and shapes as stored. Points are (y, x) minus the first pixel's centre;
        flipping, scaling and rotating them needs the image. A specimen without geometry is a
        placeholder for a photo that is not annotated yet.
    scheme : Scheme
        The landmarks' names, if the file has any.
    curve_names : tuple of str
        The name of each item of `Specimen.curves`, if the file names its curves.
    y_up : bool
        Whether y counts from the bottom edge.
    y_axis_basis : {"specification", "convention", "unknown"}
        What `y_up` rests on. The images are consulted unless it is the format's specification.
    units : {"pixels", "fractions", "calibrated"}
        "fractions" of the image's width and height, or "calibrated" by its metadata if it has any.
    ignores_exif : bool
        Whether coordinates refer to the pixels as stored, before EXIF rotation.
    named_after_file : bool
        Whether the records' paths come from the file's own name.
    image_directory : Path or None
        Where the format's directory layout keeps the images.
    is_derived : bool
        Whether the file is computed from other annotations, and yields to them in a directory.
    notes : tuple of str
        Messages for the user.
    """

    photos: Sequence[Photo]
    scheme: Scheme = field(default_factory=Scheme)
    curve_names: tuple[str, ...] = ()
    y_up: bool = False
    y_axis_basis: Literal["specification", "convention", "unknown"] = "specification"
    units: Literal["pixels", "fractions", "calibrated"] = "pixels"
    ignores_exif: bool = False
    named_after_file: bool = False
    image_directory: Path | None = None
    is_derived: bool = False
    notes: tuple[str, ...] = ()

    def list_specimens(self) -> list[Specimen]:
        """Return the specimens of all records."""
        return [specimen for photo in self.photos for specimen in photo.specimens]


@dataclass(frozen=True, eq=False)
class HyperstackRecord(Photo):
    """A record whose frame index depends on the dimensions of its stack.

    Attributes
    ----------
    time : int
        The time point, from 0. `frame` is then the depth index.
    counts_channels : bool
        Whether `frame` is ImageJ's plane index, in which channels vary fastest.
    """

    time: int = 0
    counts_channels: bool = False


@dataclass(frozen=True, eq=False)
class Export:
    """The (path, content) of each file to write, and messages for the user."""

    files: Iterable[tuple[Path, bytes | Iterable[bytes]]]
    notes: Sequence[str] = ()


def validate_scale(value: Any, location: str = "") -> float | None:
    """Return a stored pixel size, or None if it is absent or 0. `location` prefixes the error message."""
    if value is None or np.isnan(scale := float(value)) or scale == 0:
        return None
    if not 0 < scale < np.inf:
        raise ShapefinderError(f"{location}a scale must be a positive number, not {value}")
    return scale


def validate_frame(value: Any) -> int | None:
    """Return a stored frame index, or None if it is absent or NaN."""
    if value is None or np.isnan(value):
        return None
    if int(value) != value or value < 0:
        raise ShapefinderError(f"a frame must be a non-negative integer, not {value}")
    return int(value)


def validate_time(value: Any) -> float | None:
    """Return a frame's time in seconds; None for None or NaN."""
    if value is None or np.isnan(time_s := float(value)):
        return None
    if not np.isfinite(time_s):
        raise ShapefinderError(f"time_s must be a finite number, not {value}")
    return time_s


def validate_shape(height: Any, width: Any) -> tuple[int, int]:
    """Return a stored image size as (rows, columns), or `UNKNOWN_SHAPE` if it is absent."""
    rows, columns = int(float(height or 0)), int(float(width or 0))
    if max(rows, columns) > MAX_COORDINATE:
        raise ShapefinderError(f"the image size {columns} x {rows} is too large")
    return (rows, columns) if min(rows, columns) > 0 else UNKNOWN_SHAPE


def sort_landmark_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the unique names: by number if they are like p1, p2, p10, else in order of first occurrence."""
    unique_names = tuple(dict.fromkeys(names))
    check_limit(len(unique_names), MAX_NAMED_LANDMARKS, "landmark names")
    matches = [re.fullmatch(r"(\D*)(\d{1,9})", name) for name in unique_names]
    if all(matches) and len({match[1] for match in matches if match}) == 1:
        return tuple(sorted(unique_names, key=lambda name: int(re.sub(r"\D", "", name))))
    return unique_names


def arrange_named_landmarks(
    named_points: Sequence[Mapping[str, Array]],
) -> tuple[Scheme, list[Array | None]]:
    """Put named landmarks into one common order.

    Parameters
    ----------
    named_points : sequence of mapping
        For each specimen, its (2,) points by name.

    Returns
    -------
    scheme : Scheme
        All names that occur.
    landmarks : list of (k, 2) ndarray or None
        Each specimen's points in that order, with NaN for absent ones; None if it has no point.
    """
    named_points = _unify_letter_case(named_points)
    names = sort_landmark_names(name for points in named_points for name in points)
    check_limit(len(names) * len(named_points), MAX_POINTS, "landmarks")
    missing_point = np.full(2, np.nan)
    return Scheme(names), [
        discard_if_all_missing(np.array([points.get(name, missing_point) for name in names]))
        if points
        else None
        for points in named_points
    ]


def _unify_letter_case(named_points: Sequence[Mapping[str, Array]]) -> Sequence[Mapping[str, Array]]:
    """Treat Snout and snout as one landmark, unless some specimen has both."""
    spellings = dict.fromkeys(name for points in named_points for name in points)
    first_spellings: dict[str, str] = {}
    canonical = {name: first_spellings.setdefault(normalize_name(name), name) for name in spellings}
    renamed = [{canonical[name]: point for name, point in points.items()} for points in named_points]
    return renamed if sum(map(len, renamed)) == sum(map(len, named_points)) else named_points


def unify_schemes(parts: Sequence[ParsedAnnotations]) -> list[ParsedAnnotations]:
    """Return `parts` with the same landmark and curve names, and their points reordered to match."""
    if len({(part.scheme, part.curve_names) for part in parts}) <= 1:
        return list(parts)
    named_landmarks = {
        specimen: dict(zip(part.scheme.names, specimen.landmarks, strict=True))
        for part in parts
        for specimen in part.list_specimens()
        if specimen.landmarks is not None and len(specimen.landmarks) == len(part.scheme.names)
    }
    scheme, landmarks = arrange_named_landmarks(list(named_landmarks.values()))
    reordered = dict(zip(named_landmarks, landmarks, strict=True))
    # A complete scheme, as in our COCO files, also describes curves, pairs and distances.
    scheme = next((part.scheme for part in parts if part.scheme.names == scheme.names), scheme)
    curve_names = sort_landmark_names(name for part in parts for name in part.curve_names)

    def reorder_specimen(specimen: Specimen, part: ParsedAnnotations) -> Specimen:
        curves = specimen.curves
        if part.curve_names and curves:
            named_curves = dict(zip(part.curve_names, curves, strict=True))
            curves = tuple(named_curves.get(name, np.empty((0, 2))) for name in curve_names)
        return replace(specimen, landmarks=reordered.get(specimen, specimen.landmarks), curves=curves)

    unified = []
    has_unnamed_curves = any(
        specimen.curves for part in parts if not part.curve_names for specimen in part.list_specimens()
    )
    for part in parts:
        photos = [
            replace(photo, specimens=tuple(reorder_specimen(specimen, part) for specimen in photo.specimens))
            for photo in part.photos
        ]
        unified.append(
            replace(part, photos=photos, scheme=scheme, curve_names=() if has_unnamed_curves else curve_names)
        )
    return unified


def concatenate_annotations(parts: Sequence[ParsedAnnotations]) -> ParsedAnnotations:
    """Join the parts of one file under one scheme. The other attributes are those of the first part."""
    if not parts:
        return ParsedAnnotations([])
    parts = unify_schemes(parts)
    photos = [photo for part in parts for photo in part.photos]
    return replace(parts[0], photos=photos, notes=tuple(note for part in parts for note in part.notes))
