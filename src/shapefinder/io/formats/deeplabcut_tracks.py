"""Tracks as DeepLabCut's multi-animal analysis CSV: a row for each frame, and columns for each animal."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.data.clip import ClipIndex
from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.morphometrics.measurements import get_centre
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.deeplabcut import DEFAULT_SCORER, TRACK_PREFIX
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.naming import make_clip_output_paths, make_landmark_names
from shapefinder.io.spool import Spool
from shapefinder.io.tables import iterate_table_bytes

_COORDINATE_NAMES = ("x", "y", "likelihood")
_CENTRE_NAME = "centre"
_DECIMALS = 4


class TrackTable:
    """Collects the frames of clips, each clip's in order, and writes a file for each clip.

    The body parts are the landmarks, or the centre alone if no specimen has any.

    Parameters
    ----------
    path : Path
        The absolute path of the file. With several clips, it names a directory.
    scheme : Scheme
    """

    def __init__(self, path: Path, scheme: Scheme) -> None:
        self._path, self._scheme = path, scheme
        self._clips, self._frames = ClipIndex(), Spool(path)
        self._tracks: dict[int, set[int]] = defaultdict(set)
        self._landmark_count = self._untracked_count = 0

    def add_photo(self, photo: Photo) -> None:
        """Add the next frame."""
        clip = self._clips.add_photo(photo)
        specimens = [specimen for specimen in photo.specimens if not specimen.ignored]
        tracked = {specimen.track: specimen for specimen in specimens if specimen.track is not None}
        self._untracked_count += sum(specimen.track is None for specimen in specimens)
        if len(tracked) < sum(specimen.track is not None for specimen in specimens):
            raise ShapefinderError(f"{photo.label}: two specimens have the same track")
        self._tracks[clip].update(tracked)
        self._frames.append([(track, *self._encode_points(specimen)) for track, specimen in tracked.items()])

    def finish(self) -> Export:
        """Return the files, which must be consumed in order."""
        paths = make_clip_output_paths(self._path, self._clips.list_names(), f"DLC_{DEFAULT_SCORER}.csv")
        frames = iter(self._frames)
        files = [(path, self._encode_clip(clip, frames)) for clip, path in enumerate(paths)]
        count = self._untracked_count
        return Export(files, [f"Left out {count} of the specimens: they have no track."] if count else [])

    def _encode_points(self, specimen: Specimen) -> tuple[list[float], list[float]]:
        """Return x, y and likelihood of the centre, and the same for all landmarks."""
        likelihood = 1.0
        if specimen.interpolated:
            likelihood = 0.0
        elif isinstance(specimen, Detection) and specimen.review is ReviewStatus.UNREVIEWED:
            likelihood = specimen.score
        points = get_centre(specimen)[None]
        if specimen.landmarks is not None and not specimen.interpolated:
            points = np.concatenate([points, specimen.landmarks])
            self._landmark_count = max(self._landmark_count, len(specimen.landmarks))
        likelihoods = np.where(np.isnan(points).any(axis=1), np.nan, likelihood)
        values = np.column_stack([points[:, ::-1], likelihoods]).round(_DECIMALS)
        return values[0].tolist(), values[1:].ravel().tolist()

    def _encode_clip(self, clip: int, frames: Iterator[Any]) -> Iterator[bytes]:
        count = self._landmark_count
        names = make_landmark_names(self._scheme, count) if count else [_CENTRE_NAME]
        # Readers need at least one animal's columns.
        tracks = sorted(self._tracks[clip]) or [1]
        columns = [(track, name, axis) for track in tracks for name in names for axis in _COORDINATE_NAMES]
        offsets = {track: index * len(names) * len(_COORDINATE_NAMES) for index, track in enumerate(tracks)}

        def iterate_rows() -> Iterator[list[Any]]:
            yield ["individuals", *(f"{TRACK_PREFIX}{track}" for track, _, _ in columns)]
            yield ["bodyparts", *(name for _, name, _ in columns)]
            yield ["coords", *(axis for _, _, axis in columns)]
            next_index = 0
            for index, animals in zip(self._clips.list_indices(clip).tolist(), frames, strict=False):
                # Readers take a row's position for its time, so every frame needs one.
                yield from ([skipped, *[None] * len(columns)] for skipped in range(next_index, index))
                cells: list[float | None] = [None] * len(columns)
                for track, centre, landmarks in animals:
                    values = landmarks if count else centre
                    cells[offsets[track] : offsets[track] + len(values)] = values
                yield [index, *cells]
                next_index = index + 1

        # With a byte order mark, `movement` does not recognise the first row.
        return iterate_table_bytes(
            ["scorer", *[DEFAULT_SCORER] * len(columns)], iterate_rows(), has_bom=False
        )
