"""A sequence of frames in time: a video, numbered image files or the time axis of a stack."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import gcd, isfinite
from operator import itemgetter
from pathlib import PurePath

import numpy as np

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

ClipKey = tuple[PurePath, str]

_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,18}(?=\D*$)")


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames of one scene, in the order of time.

    Attributes
    ----------
    name : str
        Identifies the clip among the others of a run.
    frames : sequence of FrameSource
    times : ndarray of shape (frames,), or None
        The seconds since the first frame; None if neither the source nor the user states them.
    """

    name: str
    frames: Sequence[FrameSource]
    times: Array | None = None

    def get_time(self, index: int) -> float | None:
        """Return the time of `frames[index]` in seconds, if it is known."""
        return None if self.times is None else float(self.times[index])


def check_frame_rate(frame_rate: float | None) -> None:
    """Raise ShapefinderError unless `frame_rate` is None or a positive, finite number."""
    if frame_rate is not None and not (isfinite(frame_rate) and frame_rate > 0):
        raise ShapefinderError(f"frame_rate is {frame_rate:g}; expected a positive number of frames a second")


def split_frame_number(path: PurePath) -> tuple[PurePath, int | None]:
    """Return `path` with the last number of its stem replaced by `#`, and that number, if it has one."""
    match = _LAST_NUMBER.search(path.stem)
    if match is None:
        return path, None
    return path.with_stem(f"{path.stem[: match.start()]}#{path.stem[match.end() :]}"), int(match[0])


def convert_numbers_to_indices(numbers: Sequence[int]) -> Array:
    """Return the index in their clip of files with these `numbers`: 10, 20 and 40 give 0, 1 and 3."""
    offsets = np.subtract(numbers, min(numbers))
    indices: Array = offsets // (gcd(*offsets.tolist()) or 1)
    return indices


def locate_photo(photo: Photo) -> tuple[ClipKey, int]:
    """Return what the frames of the photo's clip have in common, and the number that orders them."""
    path, number = split_frame_number(photo.path) if photo.frame is None else (photo.path, photo.frame)
    # A clip that is the whole file may be named by any path to it.
    return (path, "" if PurePath(photo.clip).name == path.name else photo.clip), number or 0


def sort_photos_by_clip(photos: Iterable[Photo]) -> list[Photo]:
    """Return the photos clip after clip, each clip's in the order of time. No file is opened."""
    clips: dict[ClipKey, list[tuple[int, Photo]]] = defaultdict(list)
    for photo in photos:
        key, number = locate_photo(photo)
        clips[key].append((number, photo))
    return [photo for clip in clips.values() for _, photo in sorted(clip, key=itemgetter(0))]


class ClipIndex:
    """Numbers the clips of a stream of photos from 0, and keeps 8 bytes for each photo.

    A clip is the frames of one file with the same `Photo.clip`, or files that differ only in their number.
    """

    def __init__(self) -> None:
        self._clips: dict[ClipKey, int] = {}
        self._numbers: list[array[int]] = []
        self._are_indices: list[bool] = []

    def add_photo(self, photo: Photo) -> int:
        """Record `photo`, and return the number of its clip."""
        key, number = locate_photo(photo)
        clip = self._clips.setdefault(key, len(self._clips))
        if clip == len(self._numbers):
            self._numbers.append(array("q"))
            self._are_indices.append(photo.frame is not None and not key[1])
        self._numbers[clip].append(number)
        return clip

    def count_photos(self, clip: int) -> int:
        """Return how many photos of `clip` were added."""
        return len(self._numbers[clip])

    def list_indices(self, clip: int) -> Array:
        """Return the index in `clip` of each of its photos, in the order of `add_photo`."""
        numbers = self._numbers[clip]
        return np.array(numbers) if self._are_indices[clip] else convert_numbers_to_indices(numbers)

    def list_names(self) -> list[str]:
        """Return each clip's name, after its directory's if two would otherwise be equal."""
        names = [name or path.name for path, name in self._clips]
        if len(set(names)) == len(names):
            return names
        return [f"{path.parent.name}/{name}" for (path, _), name in zip(self._clips, names, strict=True)]
