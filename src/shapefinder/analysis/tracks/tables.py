"""The table of measurements with kinematics, and the summary of each track beside it."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from shapefinder.analysis.tracks.kinematics import RecordedTrack, TrackRecorder
from shapefinder.analysis.tracks.motion import TrackMotion
from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.io.formats.attribute_columns import make_attribute_titles
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.results_table_writer import ResultsTable, ShapeCells, round_value
from shapefinder.io.tables import encode_table

SUMMARY_SUFFIX = ".tracks.csv"
_EMPTY_SUMMARY_TITLES = ("clip", "track", "category")
_UNKNOWN_TIME_NOTE = (
    "The frames have no times, so speeds are for each frame. Give the frame rate for seconds."
)


class KinematicsTable:
    """Collects the frames of clips, each clip's in order, for the table at the absolute `path`."""

    def __init__(self, path: Path, scheme: Scheme) -> None:
        self._path = path
        self._table, self._recorder = ResultsTable(path, scheme), TrackRecorder(scheme)

    def add_photo(self, photo: Photo, shape_cells: ShapeCells) -> None:
        """Add the next frame. `shape_cells` is `compute_shape_cells` of a dataset that holds it."""
        self._recorder.add_photo(photo, self._table.add_photo(photo, shape_cells))

    def finish(self) -> Export:
        """Return the table, the summary of the tracks, and a table of the frames if some are empty."""
        tracks = self._recorder.finish()
        motions = [track.motion for track in tracks]
        titles = list(dict.fromkeys(title for motion in motions for title in motion.get_columns()))
        table = self._table.finish(titles, _iterate_motion_rows(tracks, titles))
        summary = self._path.with_suffix(SUMMARY_SUFFIX), _encode_summary(motions)
        notes = [_UNKNOWN_TIME_NOTE] if any(motion.times is None for motion in motions) else []
        return Export([*table.files, summary], notes)


def _iterate_motion_rows(tracks: Sequence[RecordedTrack], titles: Sequence[str]) -> Iterator[list[float]]:
    cells = np.full((sum(len(track.row_indices) for track in tracks), len(titles)), math.nan)
    for motion, row_indices in tracks:
        for title, values in motion.get_columns().items():
            cells[row_indices, titles.index(title)] = values
    for row in cells:
        yield row.tolist()


def _encode_summary(motions: Sequence[TrackMotion]) -> bytes:
    rows = [motion.summarize() for motion in motions]
    titles = list(dict.fromkeys([*_EMPTY_SUMMARY_TITLES, *(title for row in rows for title in row)]))
    names = (name for motion in motions for name in motion.attributes)
    attribute_titles = make_attribute_titles(names, titles.__contains__)
    return encode_table(
        [*titles, *attribute_titles.values()],
        (
            [
                *(round_value(cell) if isinstance(cell, float) else cell for cell in map(row.get, titles)),
                *map(motion.attributes.get, attribute_titles),
            ]
            for motion, row in zip(motions, rows, strict=True)
        ),
    )
