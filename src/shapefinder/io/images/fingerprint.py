"""Content fingerprints, which identify an image after it was renamed, re-encoded, rotated or resized.

A fingerprint is the image's shape and a 32 x 32 grey thumbnail. Two are compared pixel by pixel after
standardisation, because perceptual hashes are designed to confuse photos as similar as a lab's are.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import isclose, sqrt
from typing import TypeVar

import numpy as np

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.pixels import (
    EXIF_ORIENTATIONS,
    apply_exif_orientation,
    compute_orientation_affine,
    get_oriented_shape,
)
from shapefinder.io.images.thumbnails import read_thumbnail

_THUMBNAIL_SHAPE = (32, 32)
_FINGERPRINT = re.compile(r"1:([1-9]\d*)x([1-9]\d*):([A-Za-z0-9+/]{1366}==)")
"""The format version, rows x columns, and the thumbnail's bytes in Base64."""

# Differences are in standard deviations of the thumbnail. Re-encoding and resizing typically give
# 0.02 (RMS) and 0.1 (maximum); photos of different fly wings at least 0.13 and 0.8.
_MAX_RMS_DIFFERENCE = 0.08
_MAX_PIXEL_DIFFERENCE = 0.3
"""Detects a small specimen that differs on an unchanged background, which the RMS would hide."""
_MIN_DISTANCE_RATIO = 1.5
"""The best match is unambiguous if the second best is at least this many times as distant."""
_MIN_RELATIVE_RANGE = 1e-5
"""A thumbnail whose range is a smaller fraction of its values is constant but for rounding."""

Key = TypeVar("Key")


@dataclass(frozen=True, eq=False)
class FingerprintMatch:
    """The relation between two versions of one image.

    Attributes
    ----------
    affine : ndarray of shape (3, 3)
        Maps (row, column, 1) in the stored image to the current image.
    distance : float
        The RMS difference between the standardised thumbnails; 0 for identical pixels.
    """

    affine: Array
    distance: float

    @property
    def is_identity(self) -> bool:
        """Whether coordinates are unchanged."""
        return bool(np.array_equal(self.affine, np.eye(3)))

    @property
    def is_mirrored(self) -> bool:
        """Whether the image was flipped."""
        return bool(np.linalg.det(self.affine) < 0)

    @property
    def zoom(self) -> float:
        """The length of a stored pixel in current pixels."""
        return sqrt(abs(np.linalg.det(self.affine)))

    def transform_points(self, points: Array) -> Array:
        """Map (..., 2) (row, column) `points` from the stored image to the current image."""
        transformed: Array = np.asarray(points, float) @ self.affine[:2, :2].T + self.affine[:2, 2]
        return transformed


def compute_fingerprint(source: FrameSource) -> str:
    """Return the fingerprint of a frame: about 1,400 ASCII characters.

    Versions of one image may have different fingerprints; compare them with `match_fingerprints`.
    """
    rows, columns = source.shape
    thumbnail = np.nan_to_num(read_thumbnail(source, _THUMBNAIL_SHAPE).astype(np.float64))
    levels = np.zeros(_THUMBNAIL_SHAPE, np.uint8)
    if np.ptp(thumbnail) > _MIN_RELATIVE_RANGE * np.abs(thumbnail).max():
        levels[:] = np.round((thumbnail - thumbnail.min()) * (255 / np.ptp(thumbnail)))
    return f"1:{rows}x{columns}:{b64encode(levels.tobytes()).decode()}"


def match_fingerprints(stored: str, current: str) -> FingerprintMatch | None:
    """Compare two fingerprints under quarter turns, flips and uniform resizing.

    Parameters
    ----------
    stored, current : str
        Results of `compute_fingerprint`.

    Returns
    -------
    FingerprintMatch or None
        None for different images, for a crop, and for an image that is too symmetric to tell
        which way it was rotated.
    """
    stored_shape, stored_thumbnail = _parse_fingerprint(stored)
    current_shape, current_thumbnail = _parse_fingerprint(current)
    distances = {}
    for orientation in EXIF_ORIENTATIONS:
        if _has_same_aspect_ratio(get_oriented_shape(stored_shape, orientation), current_shape):
            differences = np.abs(apply_exif_orientation(stored_thumbnail, orientation) - current_thumbnail)
            if differences.max() <= _MAX_PIXEL_DIFFERENCE:
                distances[orientation] = sqrt(np.square(differences).mean())
    best_orientation = _select_nearest(distances, preferred=EXIF_ORIENTATIONS[0])
    if best_orientation is None or distances[best_orientation] > _MAX_RMS_DIFFERENCE:
        return None
    resize = _compute_resize_affine(get_oriented_shape(stored_shape, best_orientation), current_shape)
    affine = resize @ compute_orientation_affine(stored_shape, best_orientation)
    return FingerprintMatch(affine, distances[best_orientation])


def find_best_match(
    stored: str, candidates: Mapping[Key, str], preferred: Key | None = None
) -> tuple[Key, FingerprintMatch] | None:
    """Find the current version of an image among several.

    Parameters
    ----------
    stored : str
        The image's earlier fingerprint.
    candidates : mapping
        The fingerprint of each current image.
    preferred : key of `candidates`, optional
        Wins a tie, as the image's earlier file name should. A clearly better match overrides it,
        since frames from a fixed camera may all match one another.

    Returns
    -------
    (key, FingerprintMatch) or None
        None if no candidate matches, or if several match about equally well.
    """
    identical = {key: current for key, current in candidates.items() if current == stored}
    matches = {
        key: match
        for key, current in (identical or candidates).items()
        if (match := match_fingerprints(stored, current))
    }
    best_key = _select_nearest({key: match.distance for key, match in matches.items()}, preferred)
    return None if best_key is None else (best_key, matches[best_key])


@lru_cache(maxsize=4096)
def _parse_fingerprint(fingerprint: str) -> tuple[tuple[int, int], Array]:
    """Return the image's shape, and its thumbnail with zero mean and unit variance."""
    match = _FINGERPRINT.fullmatch(fingerprint)
    if match is None:
        raise ShapefinderError(f"{fingerprint[:20]!r} is not an image fingerprint")
    levels = np.frombuffer(b64decode(match[3]), np.uint8).reshape(_THUMBNAIL_SHAPE).astype(np.float32)
    return (int(match[1]), int(match[2])), (levels - levels.mean()) / (levels.std() or 1)


def _select_nearest(distances: Mapping[Key, float], preferred: Key | None) -> Key | None:
    """Return the key of the smallest distance. A tie gives `preferred` if it is among them, else None."""
    threshold = _MIN_DISTANCE_RATIO * min(distances.values(), default=0)
    nearest = [key for key, distance in distances.items() if distance <= threshold]
    if len(nearest) == 1:
        return nearest[0]
    return preferred if preferred in nearest else None


def _has_same_aspect_ratio(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Allows for each side of the smaller image being rounded to whole pixels."""
    tolerance = 1 / min(first[0], second[0]) + 1 / min(first[1], second[1])
    return isclose(first[0] * second[1], first[1] * second[0], rel_tol=tolerance)


def _compute_resize_affine(old_shape: tuple[int, int], new_shape: tuple[int, int]) -> Array:
    """Resizing keeps the image's corner fixed, which is half a pixel from the first pixel's centre."""
    factors = np.divide(new_shape, old_shape)
    affine = np.diag([*factors, 1.0])
    affine[:2, 2] = (factors - 1) / 2
    return affine
