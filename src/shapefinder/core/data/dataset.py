"""Annotations or detections together with the photos that they belong to."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from shapefinder.core.data.annotation_validation import is_in_physical_units, validate_specimen
from shapefinder.core.data.frame_source import FrameSource, format_frame_label
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.text import (
    MAX_LISTED_ITEMS,
    format_count,
    format_truncated_list,
    normalize_name,
)

UNKNOWN_SHAPE = (0, 0)
"""The shape of a photo that was not opened, and whose size the annotation file does not give."""


@dataclass(frozen=True, eq=False)
class Photo:
    """One photo or frame with its specimens.

    Attributes
    ----------
    path : Path
    shape : tuple of int
        (rows, columns) after EXIF rotation.
    specimens : tuple of Specimen
    frame : int or None
        The index in a stack, from 0; None for an image with one frame.
    complete : bool
        Whether every object in the photo is annotated, so that the rest is background.
    warning : str
        Why the annotations may not belong to this photo; empty if there is no such reason.
    rejected : tuple of Specimen
        False detections, which train as hard negatives.
    excluded : tuple of Specimen
        Specimens that are neither exported nor trained on.
    source : FrameSource or None
        Supplies the pixels where they do not come from the file at `path` as it is.
    time_s : float or None
        The time since the first frame of the clip, in seconds; None if it is unknown.
    clip : str
        The name of the frame's clip. It is needed only where a stack holds several, one at each depth.
    """

    path: Path
    shape: tuple[int, int]
    specimens: tuple[Specimen, ...] = ()
    frame: int | None = None
    complete: bool = True
    warning: str = ""
    rejected: tuple[Specimen, ...] = ()
    excluded: tuple[Specimen, ...] = ()
    source: FrameSource | None = None
    time_s: float | None = None
    clip: str = ""

    @property
    def label(self) -> str:
        """The file's name, with the frame index if there is one."""
        return format_frame_label(self.path.name, self.frame)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Photos with their specimens, and the scheme that those follow.

    Attributes
    ----------
    photos : tuple of Photo
    scheme : Scheme
    unmatched : tuple of str
        The photo name of each record whose photo was not found.
    source : Path or None
        The file or directory that was read.
    files : tuple of Path
        The annotation files in `source`.
    notes : tuple of str
        Messages from reading, such as what was skipped or corrected.
    """

    photos: tuple[Photo, ...]
    scheme: Scheme = field(default_factory=Scheme)
    unmatched: tuple[str, ...] = ()
    source: Path | None = None
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def input_paths(self) -> list[Path]:
        """The annotation files and photos, which no output may replace."""
        return [*self.files, *(photo.path for photo in self.photos)]

    @property
    def specimen_count(self) -> int:
        """The number of specimens, not counting ignored regions."""
        return sum(1 for _ in self.specimens())

    @property
    def has_tracks(self) -> bool:
        """Whether some specimen belongs to a track."""
        return any(specimen.track is not None for _, specimen in self.specimens())

    def specimens(self) -> Iterator[tuple[Photo, Specimen]]:
        """Iterate over (photo, specimen) pairs, skipping ignored regions."""
        return (
            (photo, specimen) for photo in self.photos for specimen in photo.specimens if not specimen.ignored
        )

    def summary(self) -> list[str]:
        """Return lines that count the specimens and name unmatched and invalid ones, then the notes."""
        specimen_count = format_count(self.specimen_count, "specimen")
        lines = [f"Matched {specimen_count} to {format_count(len(self.photos), 'photo')}."]
        if self.unmatched:
            names = format_truncated_list(list(dict.fromkeys(self.unmatched)), MAX_LISTED_ITEMS)
            lines.append(f"Left out {format_count(len(self.unmatched), 'record')} with no photo: {names}")
        reasons = list(dict.fromkeys(self.find_invalid_specimens().values()))
        lines += [f"Questioned, and not used for training: {reason}" for reason in reasons[:MAX_LISTED_ITEMS]]
        if len(reasons) > MAX_LISTED_ITEMS:
            lines.append(f"Questioned: {len(reasons) - MAX_LISTED_ITEMS} more.")
        return [*lines, *self.notes]

    def map_specimens(self, function: Callable[[Specimen], Specimen]) -> "Dataset":
        """Return a copy with `function` applied to the `specimens` of every photo."""
        photos = (replace(photo, specimens=tuple(map(function, photo.specimens))) for photo in self.photos)
        return replace(self, photos=tuple(photos))

    def stack_landmarks(self) -> Array:
        """Return the (specimens, landmarks, 2) points of the specimens that have landmarks."""
        self.check_landmark_counts()
        landmarks = [specimen.landmarks for _, specimen in self.specimens() if specimen.landmarks is not None]
        if not landmarks:
            raise self.make_error("holds no landmarks")
        return np.stack(landmarks)

    def reorder_landmarks(self, scheme: Scheme) -> "Dataset":
        """Return a copy that follows `scheme`, if that has the same landmark names in another order."""
        current, target = (
            [normalize_name(name) for name in names] for names in (self.scheme.names, scheme.names)
        )
        if current == target or sorted(current) != sorted(set(target)):
            return self
        self.check_landmark_counts()
        order = [current.index(name) for name in target]

        def reorder(specimen: Specimen) -> Specimen:
            if specimen.landmarks is None or specimen.ignored:
                return specimen
            if isinstance(specimen, Detection) and specimen.uncertainty is not None:
                specimen = replace(specimen, uncertainty=specimen.uncertainty[order])
            return replace(specimen, landmarks=np.asarray(specimen.landmarks)[order])

        return replace(self.map_specimens(reorder), scheme=scheme)

    def check_landmark_counts(self) -> None:
        """Raise FileError, naming the exceptions, if specimens differ in their number of landmarks."""
        counts = [
            (number, photo, len(specimen.landmarks))
            for number, (photo, specimen) in enumerate(self.specimens(), 1)
            if specimen.landmarks is not None
        ]
        frequencies = Counter(count for *_, count in counts)
        if len(frequencies) > 1:
            expected = frequencies.most_common(1)[0][0]
            exceptions = [
                f"record {number}{f' ({photo.label})' if photo.label else ''} has {count}"
                for number, photo, count in counts
                if count != expected
            ]
            raise self.make_error(
                f"landmark counts differ: {expected} is usual, but {format_truncated_list(exceptions)}"
            )

    def find_invalid_specimens(self) -> dict[Specimen, str]:
        """Map each specimen that does not fit its photo, and so must not be trained on, to the reason."""
        pairs = [(photo, specimen) for photo, specimen in self.specimens() if photo.shape != UNKNOWN_SHAPE]
        if is_in_physical_units([(specimen, photo.shape) for photo, specimen in pairs]):
            reason = "all points lie in one corner of their photos: are they in millimetres, not pixels?"
            return {specimen: reason for _, specimen in pairs}
        return {
            specimen: f"{photo.label}: {reason}"
            for photo, specimen in pairs
            if (reason := photo.warning or validate_specimen(specimen, photo.shape))
        }

    def make_error(self, cause: str) -> FileError:
        """Return an error whose message is `cause`, after the path of `source` if there is one."""
        return FileError(f"{self.source}: {cause}" if self.source else cause)
