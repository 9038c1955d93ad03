"""The direction of a file's y axis, decided from its images where the format does not specify it.

Read in the right direction, a landmark lies on the same anatomy in every photo, so the image patches
around it correlate between specimens. Read in the wrong one, they do not.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.morphometrics.procrustes import fit_similarity, is_reflected, to_complex
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError
from shapefinder.io.formats.coordinates import transform_geometry
from shapefinder.io.formats.exchange import ParsedAnnotations
from shapefinder.io.formats.overlay import get_displayed_frame
from shapefinder.io.images.thumbnails import read_thumbnail

_MIN_PHOTO_COUNT = 3
_FIRST_PHOTO_COUNT, _MAX_PHOTO_COUNT = 4, 12
"""A few photos suffice to confirm a format's convention; overruling it takes more."""
_MAX_SPECIMENS_PER_PHOTO = 4
_MAX_POINT_COUNT = 24
_MAX_SEPARATE_FILES = 8
"""Each file of a directory is decided separately, unless there are more than this."""
_CURVE_POINT_COUNT = 12
_PATCH_SIDE = 9
_PATCH_STEP = 0.06
"""The spacing of a patch's samples, as a fraction of the points' RMS distance from their centroid."""
_MAX_THUMBNAIL_SIDE = 1500
_MIN_CONTRAST = 0.1
"""A patch with less than this fraction of its image's standard deviation has little weight."""
_MIN_CORRELATION_GAIN = 0.08
_MIN_CORRELATION_RATIO = 1.3
_MIN_T_STATISTIC = 3.0


class AmbiguousAxisError(FileError):
    """Neither the format nor the images show whether y counts from the top or from the bottom."""


def orient_y_axis(
    photos: Mapping[Path, Sequence[Photo]],
    parsed: Mapping[Path, ParsedAnnotations],
    y_up: bool | None,
    use_images: bool,
) -> tuple[dict[Path, list[Photo]], list[str]]:
    """Convert the records of each file to rows that count from the top.

    Parameters
    ----------
    photos : mapping
        Each annotation file's records, with y as in the file.
    parsed : mapping
        What each file's format says about its y axis.
    y_up : bool or None
        The direction that the user gave, if any.
    use_images : bool
        Whether the records' images were found. Without them a direction only affects the handedness.

    Returns
    -------
    photos : dict
        The converted records.
    notes : list of str
        A message for each file that contradicts its format's convention.

    Raises
    ------
    AmbiguousAxisError
        If a format has no convention and the images do not decide.
    """
    directions = {file: annotations.y_up if y_up is None else y_up for file, annotations in parsed.items()}
    groups: dict[tuple[Path | None, bool, str], list[Path]] = {}
    for file, annotations in parsed.items():
        if use_images and y_up is None and annotations.y_axis_basis != "specification" and photos[file]:
            is_separate = len(parsed) <= _MAX_SEPARATE_FILES and len(photos[file]) >= _MIN_PHOTO_COUNT
            key = file if is_separate else None, annotations.y_up, annotations.y_axis_basis
            groups.setdefault(key, []).append(file)
    notes = []
    for (_, expected, basis), files in groups.items():
        detected = detect_y_up([photo for file in files for photo in photos[file]], expected)
        if detected is None and basis == "unknown":
            raise AmbiguousAxisError(
                f"{files[0]}: its photos do not show whether y counts from the bottom edge, as in ml-morph's "
                "input, or from the top edge: give --y-up or --y-down"
            )
        if detected is not None and (detected != expected or basis == "unknown"):
            directions |= dict.fromkeys(files, detected)
            name = files[0].name if len(files) == 1 else f"{files[0].name} and {len(files) - 1} more"
            edge, option = ("bottom", "--y-down") if detected else ("top", "--y-up")
            notes.append(
                f"{name}: the photos show that y counts from the {edge} edge; {option} overrules this."
            )
    oriented = {
        file: [_flip_rows(photo) if directions[file] else photo for photo in photos[file]] for file in photos
    }
    return oriented, notes


def _flip_rows(photo: Photo) -> Photo:
    affine = np.array([[-1, 0, photo.shape[0] - 1], [0, 1, 0], [0, 0, 1]], dtype=float)
    return replace(
        photo, specimens=tuple(transform_geometry(specimen, affine) for specimen in photo.specimens)
    )


def detect_y_up(records: Sequence[Photo], expected: bool) -> bool | None:
    """Return whether the y of `records` counts from the bottom edge; None if the images cannot tell.

    Parameters
    ----------
    records : sequence of Photo
        Records with their images' paths and shapes, and y as in the file.
    expected : bool
        The more likely answer, which needs fewer images to confirm.
    """
    samples = _select_samples(records)
    if len(samples) < _MIN_PHOTO_COUNT:
        return None
    shapes = np.concatenate([points for _, points in samples])
    template = shapes[np.isnan(shapes).sum(axis=1).argmin()]
    template = (template - np.nanmean(template)) / np.nanstd(template)
    descriptors: list[Array] = []
    for photo, points in samples:
        try:
            descriptors.append(_describe_landmarks(photo, points, template))
        except FileError:
            continue  # Whatever needs the pixels reports the damage.
        if len(descriptors) == _FIRST_PHOTO_COUNT and _compare_directions(descriptors) == expected:
            return expected
    return _compare_directions(descriptors) if len(descriptors) >= _MIN_PHOTO_COUNT else None


def _get_corresponding_points(specimen: Specimen) -> Array:
    if specimen.landmarks is not None:
        return to_complex(specimen.landmarks[:: -(-len(specimen.landmarks) // _MAX_POINT_COUNT)])
    if specimen.curves and len(specimen.curves[0]) > 1:
        return to_complex(resample_polyline(specimen.curves[0], _CURVE_POINT_COUNT, closed=False))
    return np.empty(0, complex)


def _select_samples(records: Sequence[Photo]) -> list[tuple[Photo, Array]]:
    """Return photos from all parts of the file, each with its specimens' (n, k) complex points."""
    candidates = []
    for photo in records:
        for specimen in () if photo.warning else photo.specimens:
            points = _get_corresponding_points(specimen)
            known = points[~np.isnan(points)]
            # Points that are not in pixels span too few of them to have patches.
            if len(known) > 1 and known.std() > 2:
                candidates.append((photo, points))
    point_counts = Counter(len(points) for _, points in candidates)
    groups: dict[tuple[Path, int | None], tuple[Photo, list[Array]]] = {}
    for photo, points in candidates:
        if len(points) == point_counts.most_common(1)[0][0]:
            groups.setdefault((photo.path, photo.frame), (photo, []))[1].append(points)
    samples = list(groups.values())
    indices = np.unique(
        np.linspace(0, len(samples) - 1, min(len(samples), _MAX_PHOTO_COUNT)).round().astype(int)
    )
    stride = -(-_MAX_PHOTO_COUNT // _FIRST_PHOTO_COUNT)
    order = [index for start in range(stride) for index in indices[start::stride]]
    return [(samples[index][0], np.array(samples[index][1][:_MAX_SPECIMENS_PER_PHOTO])) for index in order]


def _describe_landmarks(photo: Photo, shapes: Array, template: Array) -> Array:
    """Return the normalised patches, aligned with `template` and averaged over the photo's specimens.

    The result is (2, k, samples): first with y down, then with y up. A missing point's patch is 0.
    """
    step = max(
        1.0, _PATCH_STEP * float(np.nanstd(shapes, axis=1).min()), max(photo.shape) / _MAX_THUMBNAIL_SIDE
    )
    rows, columns = (max(1, round(length / step)) for length in photo.shape)
    pixels = read_thumbnail(get_displayed_frame(photo), (rows, columns))
    row_zoom, column_zoom = rows / photo.shape[0], columns / photo.shape[1]
    patches = np.zeros((2, len(shapes), len(template), _PATCH_SIDE**2))
    # Reading y upwards is the same as reading it downwards on the flipped image.
    for direction, image in enumerate(map(Image.fromarray, (pixels, np.ascontiguousarray(pixels[::-1])))):
        for shape_index, points in enumerate(shapes):
            is_mirrored = bool(is_reflected(template, points))
            (factor,), _ = fit_similarity(template.conj() if is_mirrored else template, points)
            down = factor * _PATCH_STEP
            right = down * (-1j if is_mirrored else 1j)
            for index in np.flatnonzero(~np.isnan(points)):
                corner = points[index] + (0.5 + 0.5j) - (down + right) * _PATCH_SIDE / 2
                x_map = column_zoom * np.array([right.imag, down.imag, corner.imag])
                y_map = row_zoom * np.array([right.real, down.real, corner.real])
                patch = image.transform(
                    (_PATCH_SIDE, _PATCH_SIDE),
                    Image.Transform.AFFINE,
                    [*x_map.tolist(), *y_map.tolist()],
                    Image.Resampling.BILINEAR,
                    fillcolor=float("nan"),
                )
                values = np.asarray(patch).ravel()
                if not np.isnan(values).all():
                    patches[direction, shape_index, index] = np.nan_to_num(values - np.nanmean(values))
    min_norm = _MIN_CONTRAST * _PATCH_SIDE * (float(pixels.std()) or 1.0)
    descriptors: Array = (patches / np.hypot(np.linalg.norm(patches, axis=-1, keepdims=True), min_norm)).mean(
        axis=1
    )
    return descriptors


def _compare_directions(descriptors: Sequence[Array]) -> bool | None:
    """Return whether the patches correlate clearly better with y up; None if neither direction is clear."""
    stacked = np.array(descriptors)
    others = (stacked.sum(axis=0) - stacked) / (len(stacked) - 1)
    correlations = (stacked * others).sum(axis=-1).mean(axis=-1)
    worse, better = np.sort(correlations.mean(axis=0))
    gains = correlations[:, 1] - correlations[:, 0]
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    min_gain = max(_MIN_CORRELATION_GAIN, _MIN_T_STATISTIC * standard_error)
    return (
        bool(gains.mean() > 0)
        if better - worse > min_gain and better > _MIN_CORRELATION_RATIO * worse
        else None
    )
