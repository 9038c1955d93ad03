"""Reduces tracked specimens to their motion as they come, keeping no outline or landmark."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shapefinder.analysis.tracks.motion import TrackMotion
from shapefinder.analysis.tracks.posture import (
    Posture,
    compute_head_direction,
    compute_pose_direction,
    find_landmark_midline,
    measure_postures,
)
from shapefinder.core.data.clip import ClipIndex, sort_photos_by_clip
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.data.units import convert_scale, normalize_unit
from shapefinder.core.geometry.polygons import compute_arc_lengths, compute_centroid, compute_half_width
from shapefinder.core.morphometrics.measurements import get_body_outline, get_centre
from shapefinder.core.morphometrics.midline import fit_body_axis
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

_MIN_DECISIVE_LENGTHS = 0.5
"""An animal that has moved this many body lengths along its axis has shown which end is its head."""
_MIN_HALF_WIDTH_PIXELS = 0.25
"""A thinner outline has collapsed, and its centroid and midline are arbitrary."""

_SAMPLE_DTYPE = np.dtype(
    [
        *((name, float) for name in ("row_index", "photo_index", "time", "scale", "interpolated", "length")),
        ("doubtful", float),
        ("centre", float, 2),
        ("centroid", float, 2),
        ("postures", float, (2, len(Posture._fields))),
    ]
)


class RecordedTrack(NamedTuple):
    """A track's motion, and for each of its frames the index of its specimen among those that were added."""

    motion: TrackMotion
    row_indices: Array


@dataclass
class _TrackSamples:
    first: Specimen
    image_shape: tuple[int, int]
    values: "array[float]" = field(default_factory=lambda: array("d"))
    last_heading: float = math.nan
    has_named_head: bool = False


class TrackRecorder:
    """Measures the specimens of `scheme` that have a track. It keeps 136 bytes for each."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = scheme
        self._clips = ClipIndex()
        self._tracks: dict[tuple[int, int], _TrackSamples] = {}
        self._row_count = 0
        self._unit: str | None = None

    def add_photo(self, photo: Photo, midlines: Mapping[Specimen, Array | None] | None = None) -> None:
        """Add a clip's next frame. `midlines` are those of its specimens' outlines, if they are known."""
        clip = self._clips.add_photo(photo)
        for specimen in photo.specimens:
            if specimen.track is None or specimen.ignored:
                continue
            samples = self._tracks.setdefault((clip, specimen.track), _TrackSamples(specimen, photo.shape))
            if self._unit is None and specimen.scale is not None:
                self._unit = normalize_unit(specimen.unit)
            outline = get_body_outline(specimen, self._scheme)
            if outline is not None and compute_half_width(outline) < _MIN_HALF_WIDTH_PIXELS:
                outline = None
            midline = None if specimen.interpolated else find_landmark_midline(specimen, self._scheme)
            if midline is None and outline is not None:
                midline = midlines[specimen] if midlines else fit_body_axis(outline).midline
            forward, backward = self._measure_postures(samples, specimen, midline)
            samples.values.extend(
                [
                    self._row_count,
                    self._clips.count_photos(clip) - 1,
                    math.nan if photo.time_s is None else photo.time_s,
                    convert_scale(specimen, self._get_unit(samples)) or math.nan,
                    specimen.interpolated,
                    math.nan if midline is None else compute_arc_lengths(midline)[-1],
                    _is_doubtful(specimen),
                    *get_centre(specimen),
                    *((math.nan, math.nan) if outline is None else compute_centroid(outline)),
                    *forward,
                    *backward,
                ]
            )
            self._row_count += 1

    def finish(self) -> list[RecordedTrack]:
        """Return the tracks in the order of their clips and numbers."""
        names = self._clips.list_names()
        frame_indices = [self._clips.list_indices(clip) for clip in range(len(names))]
        is_reversed = self._find_reversed_tracks()
        tracks = []
        for (clip, track), samples in sorted(self._tracks.items()):
            values = np.frombuffer(samples.values, _SAMPLE_DTYPE)
            frames, times = frame_indices[clip][values["photo_index"].astype(int)], values["time"]
            for clock, problem in ((frames, "has two specimens"), (times, "goes back in time")):
                if (is_invalid := np.diff(clock) <= 0).any():
                    frame = frames[is_invalid.argmax() + 1]
                    raise ShapefinderError(f"track {track} of {names[clip]} {problem} in frame {frame}")
            headings, tail_angles, curvatures = values["postures"][:, int(is_reversed[clip, track])].T
            motion = TrackMotion(
                clip=names[clip],
                track=track,
                category=samples.first.category,
                attributes=samples.first.attributes,
                image_shape=samples.image_shape,
                frames=frames,
                times=None if np.isnan(times).any() else times,
                interpolated=values["interpolated"] > 0,
                doubtful=values["doubtful"] > 0,
                positions=_compute_positions(values, frames if np.isnan(times).any() else times),
                lengths=values["length"],
                headings=headings,
                tail_angles=tail_angles,
                curvatures=curvatures,
                scales=None if np.isnan(values["scale"]).all() else values["scale"],
                unit=self._get_unit(samples),
            )
            tracks.append(RecordedTrack(motion, values["row_index"].astype(int)))
        return tracks

    def _get_unit(self, samples: _TrackSamples) -> str:
        """Return the first unit of all, unless the track's cannot be converted to it."""
        unit = self._unit or ""
        is_convertible = samples.first.scale is None or convert_scale(samples.first, unit)
        return unit if is_convertible else normalize_unit(samples.first.unit)

    def _measure_postures(
        self, samples: _TrackSamples, specimen: Specimen, midline: Array | None
    ) -> tuple[Posture, Posture]:
        """The first posture has the same end of the animal in front throughout the track."""
        if specimen.interpolated:
            return Posture(), Posture()
        forward = compute_head_direction(specimen, self._scheme)
        if math.isnan(samples.last_heading):
            samples.has_named_head = not math.isnan(forward)
        if not samples.has_named_head:
            forward = compute_pose_direction(specimen)
        if math.isnan(forward) and midline is not None:
            forward = samples.last_heading
        postures = measure_postures(specimen, midline, forward)
        if not math.isnan(postures[0].heading):
            samples.last_heading = postures[0].heading
        return postures

    def _find_reversed_tracks(self) -> dict[tuple[int, int], bool]:
        """Animals mostly move head first. One that rests faces as the other detections of its category do."""
        advances, category_advances = {}, defaultdict[str, float](float)
        for key, samples in self._tracks.items():
            advances[key] = _compute_advance(np.frombuffer(samples.values, _SAMPLE_DTYPE))
            if isinstance(samples.first, Detection) and not samples.has_named_head:
                category_advances[samples.first.category] += advances[key]
        is_reversed = {}
        for key, samples in self._tracks.items():
            first, advance = samples.first, advances[key]
            if isinstance(first, Detection) and abs(advance) < _MIN_DECISIVE_LENGTHS * first.pose.size:
                advance = category_advances[first.category]
            is_reversed[key] = advance < 0 and not samples.has_named_head
        return is_reversed


def measure_tracks(dataset: Dataset) -> list[TrackMotion]:
    """Return the motion of each track of each clip, from the dataset's own times and scales."""
    recorder = TrackRecorder(dataset.scheme)
    for photo in sort_photos_by_clip(dataset.photos):
        recorder.add_photo(photo)
    return [track.motion for track in recorder.finish()]


def _is_doubtful(specimen: Specimen) -> bool:
    return (
        isinstance(specimen, Detection) and specimen.doubtful and specimen.review is ReviewStatus.UNREVIEWED
    )


def _compute_advance(values: Array) -> float:
    """Return the net distance in pixels that the animal moved in the direction of its first posture."""
    radians = np.radians(values["postures"][1:, 0, 0])
    row_steps, column_steps = np.diff(values["centre"], axis=0).T
    return float(np.nansum(column_steps * np.cos(radians) - row_steps * np.sin(radians)))


def _compute_positions(values: Array, clock: Array) -> Array:
    """Return the (n, 2) centroids. A frame with no outline makes no jump, and a guess adds no distance."""
    offsets = _fill_missing(values["centroid"] - values["centre"], clock)
    positions: Array = values["centre"] + np.nan_to_num(offsets)
    is_observed = values["interpolated"] == 0
    is_enclosed = np.maximum.accumulate(is_observed) & np.maximum.accumulate(is_observed[::-1])[::-1]
    positions[is_enclosed & ~is_observed] = np.nan
    return _fill_missing(positions, clock)


def _fill_missing(points: Array, clock: Array) -> Array:
    """Interpolate the (n, 2) `points` linearly where they are NaN, unless all are."""
    is_known = ~np.isnan(points[:, 0])
    if not is_known.any():
        return points
    return np.column_stack([np.interp(clock, clock[is_known], axis) for axis in points[is_known].T])
