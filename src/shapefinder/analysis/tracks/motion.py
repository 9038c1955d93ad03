"""The motion of one animal, frame by frame and in summary."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapefinder.analysis.tracks.tail_beat import estimate_beat_frequency
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.formats.coordinates import PIXEL_CENTRE


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackMotion:
    """The kinematics of a track. Each array has a row for each frame that holds the track, in order.

    Angles are in degrees, anticlockwise on the screen. Shape values are NaN at interpolated positions, and
    where the specimen's points do not give them.

    Attributes
    ----------
    clip : str
        The clip's name.
    track : int
    category : str
    attributes : mapping of str to str
        Those of the track's first specimen.
    image_shape : tuple of int
        The clip's (rows, columns).
    frames : ndarray of shape (n,)
        The indices in the clip.
    times : ndarray of shape (n,), or None
        In seconds. If they are unknown, rates are given for each frame, not each second.
    interpolated : ndarray of shape (n,)
    doubtful : ndarray of shape (n,)
        The shape is doubtful and unreviewed, as where animals overlap.
    positions : ndarray of shape (n, 2)
        (row, column) of the outline's centroid, or without outlines of the centre of the landmarks or box.
    lengths : ndarray of shape (n,)
        The midline's length in pixels.
    headings : ndarray of shape (n,)
        The direction in which the head points, from the image's x axis.
    tail_angles : ndarray of shape (n,)
    curvatures : ndarray of shape (n,)
        In radians a pixel.
    scales : ndarray of shape (n,), or None
        The length of a pixel in `unit`.
    unit : str
    """

    clip: str
    track: int
    category: str
    attributes: Mapping[str, str]
    image_shape: tuple[int, int]
    frames: Array
    times: Array | None
    interpolated: Array
    doubtful: Array
    positions: Array
    lengths: Array
    headings: Array
    tail_angles: Array
    curvatures: Array
    scales: Array | None
    unit: str

    @property
    def speeds(self) -> Array:
        """The (n,) speeds in pixels a second or a frame, by central differences; NaN in a single frame."""
        if len(self.frames) < 2:
            return np.full(len(self.frames), np.nan)
        speeds: Array = np.hypot(*np.gradient(self.positions, self._clock, axis=0).T)
        return speeds

    def get_columns(self) -> dict[str, Array]:
        """Return the table's columns of motion by title. Each title ends in its unit."""
        speeds, (rows, columns) = self.speeds, self.positions.T + PIXEL_CENTRE
        cells = {"centroid_x_px": columns, "centroid_y_px": rows}
        cells |= {f"speed_{unit}_per_{self._time_unit}": speeds * scale for unit, scale in self._unit_scales}
        cells |= {"heading_deg": self.headings, "tail_angle_deg": self.tail_angles}
        return cells | {f"curvature_per_{unit}": self.curvatures / scale for unit, scale in self._unit_scales}

    def summarize(self) -> dict[str, Any]:
        """Return the track's row in the summary table. A value that cannot be measured is NaN or None.

        The length, the median and maximum speeds and the tail's statistics omit interpolated frames, and
        doubtful ones unless they are the majority.
        """
        duration, time_unit = float(np.ptp(self._clock)), self._time_unit
        row: dict[str, Any] = {"clip": self.clip, "track": self.track, "category": self.category}
        row |= {"first_frame": int(self.frames[0]), "last_frame": int(self.frames[-1])}
        row["observed_frames"] = int(np.sum(~self.interpolated))
        row["interpolated_frames"] = int(np.sum(self.interpolated))
        row["doubtful_frames"] = int(np.sum(self.doubtful))
        row["missing_frames"] = int(np.ptp(self.frames)) + 1 - len(self.frames)
        row |= {"start_s": None, "duration_s": None}
        if self.times is not None:
            row |= {"start_s": float(self.times[0]), "duration_s": duration}
        is_mostly_doubtful = 2 * row["doubtful_frames"] > row["observed_frames"]
        is_omitted = self.interpolated if is_mostly_doubtful else self.interpolated | self.doubtful
        lengths, speeds, tail_angles = np.where(
            is_omitted, np.nan, [self.lengths, self.speeds, self.tail_angles]
        )
        steps = np.hypot(*np.diff(self.positions, axis=0).T)
        displacement = math.dist(self.positions[0], self.positions[-1])
        for unit, scale in self._unit_scales:
            distance = float(steps @ scale[1:])
            row[f"length_{unit}"] = _reduce_measured(np.median, lengths * scale)
            row[f"distance_{unit}"] = distance
            row[f"displacement_{unit}"] = displacement * float(scale.mean())
            row[f"mean_speed_{unit}_per_{time_unit}"] = distance / duration if duration else math.nan
            row[f"median_speed_{unit}_per_{time_unit}"] = _reduce_measured(np.median, speeds * scale)
            row[f"max_speed_{unit}_per_{time_unit}"] = _reduce_measured(np.max, speeds * scale)
        row["straightness"] = displacement / float(steps.sum()) if steps.any() else math.nan
        beat_title = "tail_beats_per_frame" if self.times is None else "tail_beat_hz"
        row[beat_title] = estimate_beat_frequency(self._clock, tail_angles)
        row["tail_angle_sd_deg"] = _reduce_measured(np.std, tail_angles)
        return row

    @property
    def _clock(self) -> Array:
        return self.frames.astype(float) if self.times is None else self.times

    @property
    def _time_unit(self) -> str:
        return "frame" if self.times is None else "s"

    @property
    def _unit_scales(self) -> list[tuple[str, Array]]:
        in_pixels = ("px", np.ones(len(self.frames)))
        return [in_pixels] if self.scales is None else [in_pixels, (self.unit or "scaled", self.scales)]


def _reduce_measured(reduce: Callable[[Array], Any], values: Array) -> float:
    measured = values[np.isfinite(values)]
    return float(reduce(measured)) if measured.size else math.nan
