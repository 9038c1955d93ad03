"""The records of one image and of its specimens, and the edits that apply to them.

Every edit returns a new value, so the store can apply it to whatever is on disk at that moment.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike

from shapefinder.core.data.dataset import UNKNOWN_SHAPE
from shapefinder.core.data.frame_source import FrameKey, format_frame_label
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.runtime.arrays import Array
from shapefinder.project.matching import (
    MIN_MATCH_SIMILARITY,
    MIN_SUCCESSOR_SIMILARITY,
    compute_similarity,
    match_specimens,
)

Line = tuple[tuple[float, float], tuple[float, float]]

_MIN_SHAPE_POINT_COUNT = 3


class Status(StrEnum):
    """The state of a specimen record. Only a PREDICTED one is ever replaced by a later run.

    A REJECTED one is a hard negative. A DELETED one is kept only to suppress the same detection.
    """

    DRAWN = "drawn"
    PREDICTED = "predicted"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    DELETED = "deleted"


class LandmarkOrigin(StrEnum):
    """The provenance of one landmark.

    PENDING has been neither placed nor skipped. DELETED is missing like SKIPPED, but the next click fills it.
    """

    PENDING = "pending"
    PLACED = "placed"
    PREDICTED = "predicted"
    CORRECTED = "corrected"
    SKIPPED = "skipped"
    DELETED = "deleted"


_STATUS_BY_REVIEW = {
    ReviewStatus.MANUAL: Status.DRAWN,
    ReviewStatus.CORRECTED: Status.ACCEPTED,
    ReviewStatus.ACCEPTED: Status.ACCEPTED,
    ReviewStatus.UNREVIEWED: Status.PREDICTED,
}


@dataclass(frozen=True)
class ImportOrigin:
    """The annotation `file` that a specimen came from, and a `digest` of the specimen as it was there."""

    file: str
    digest: str


@dataclass(frozen=True, eq=False)
class SpecimenRecord:
    """A specimen with its editing state.

    Attributes
    ----------
    specimen : Specimen
        The geometry, text and ID. Its `review` and `unfinished` fields are not used here.
    status : Status
    origins : tuple of LandmarkOrigin
        One for each row of the specimen's landmarks.
    tags : tuple of str
    key : str
        Identifies the record within its image, across edits.
    is_corrected : bool
        Whether a person changed the predicted geometry.
    has_user_text : bool
        Whether a person edited a field other than the geometry. No detection run discards that.
    imported : ImportOrigin or None
        Set if the specimen was read from an annotation file.
    is_requested : bool
        Whether it is a single prediction that was asked for, which no score threshold hides.
    """

    specimen: Specimen = field(default_factory=Specimen)
    status: Status = Status.DRAWN
    origins: tuple[LandmarkOrigin, ...] = ()
    tags: tuple[str, ...] = ()
    key: str = field(default_factory=lambda: uuid4().hex[:12])
    is_corrected: bool = False
    has_user_text: bool = False
    imported: ImportOrigin | None = None
    is_requested: bool = False

    @classmethod
    def from_specimen(cls, specimen: Specimen) -> "SpecimenRecord":
        """Create a record that has the specimen's review status."""
        is_manual = specimen.review is ReviewStatus.MANUAL
        origin = LandmarkOrigin.PLACED if is_manual else LandmarkOrigin.PREDICTED
        points = () if specimen.landmarks is None else specimen.landmarks
        origins = tuple(LandmarkOrigin.SKIPPED if np.isnan(point).any() else origin for point in points)
        is_corrected = specimen.review is ReviewStatus.CORRECTED
        return cls(specimen, _STATUS_BY_REVIEW[specimen.review], origins, is_corrected=is_corrected)

    @property
    def review(self) -> ReviewStatus:
        """The exported review status. A drawn specimen that a model completed counts as corrected."""
        if self.status is Status.DRAWN:
            is_assisted = LandmarkOrigin.PREDICTED in self.origins
            return ReviewStatus.CORRECTED if is_assisted else ReviewStatus.MANUAL
        if self.status is Status.ACCEPTED:
            return ReviewStatus.CORRECTED if self.is_corrected else ReviewStatus.ACCEPTED
        return ReviewStatus.UNREVIEWED

    @property
    def is_confirmed(self) -> bool:
        """Whether a person drew, corrected or accepted the specimen."""
        return self.status in (Status.DRAWN, Status.ACCEPTED)

    @property
    def is_unfinished(self) -> bool:
        """Whether some landmark has been neither placed nor skipped."""
        return LandmarkOrigin.PENDING in self.origins

    @property
    def score(self) -> float:
        """The detection's score; 1 for a specimen that has none."""
        return self.specimen.score if isinstance(self.specimen, Detection) else 1.0

    @property
    def is_empty(self) -> bool:
        """Whether the specimen has no geometry."""
        specimen = self.specimen
        has_point = specimen.landmarks is not None and not np.isnan(specimen.landmarks).all()
        has_shape = specimen.box is not None or specimen.outline is not None
        return not (has_point or has_shape or any(len(curve) for curve in specimen.curves))

    @property
    def finished_landmarks(self) -> Array | None:
        """The (k, 2) landmarks, if none is pending and enough are present to define a shape."""
        points = self.specimen.landmarks
        if points is None or self.is_unfinished or len(drop_missing_points(points)) < _MIN_SHAPE_POINT_COUNT:
            return None
        return points

    def is_visible(self, min_score: float) -> bool:
        """Return whether the record counts as a specimen at the score threshold `min_score`."""
        passes_threshold = self.is_requested or self.score >= min_score
        return self.is_confirmed or (self.status is Status.PREDICTED and passes_threshold)

    def list_pending_landmarks(self, count: int) -> list[int]:
        """Return the indices, among a scheme's `count` landmarks, that the next clicks place."""
        origins = self.origins or (LandmarkOrigin.PENDING,) * count
        gaps = (LandmarkOrigin.PENDING, LandmarkOrigin.DELETED)
        return [index for index, origin in enumerate(origins) if origin in gaps]

    def with_fields(self, **changes: Any) -> "SpecimenRecord":
        """Return a copy with other specimen fields, such as `name`. The review status does not change."""
        return replace(self, specimen=replace(self.specimen, **changes), has_user_text=True)

    def with_tags(self, tags: Iterable[str]) -> "SpecimenRecord":
        """Return a copy with `tags`. The review status does not change."""
        return replace(self, tags=tuple(tags), has_user_text=True)

    def with_id(self, specimen_id: str) -> "SpecimenRecord":
        """Return a copy whose specimen has the ID `specimen_id`."""
        return replace(self, specimen=replace(self.specimen, id=specimen_id))

    def with_geometry(self, **changes: Any) -> "SpecimenRecord":
        """Return a copy with other geometry fields. A prediction becomes corrected.

        What the model derived from the old geometry is dropped.
        """
        if isinstance(self.specimen, Detection) and "box" not in changes:
            changes = {"box": None, "shape_scores": None, **changes}
        status = Status.ACCEPTED if self.status is Status.PREDICTED else self.status
        specimen = replace(self.specimen, interpolated=False, **changes)
        return replace(self, specimen=specimen, status=status, is_corrected=status is not Status.DRAWN)

    def with_point(self, index: int, point: Array | None, count: int) -> "SpecimenRecord":
        """Return a copy with landmark `index` of `count` at (row, column) `point`; skipped if it is None."""
        if point is None:
            origin = LandmarkOrigin.SKIPPED
        elif self.origins and self.origins[index] in (LandmarkOrigin.PREDICTED, LandmarkOrigin.CORRECTED):
            origin = LandmarkOrigin.CORRECTED
        else:
            origin = LandmarkOrigin.PLACED
        return self._with_landmark(index, point, origin, count)

    def without_point(self, index: int) -> "SpecimenRecord":
        """Return a copy with landmark `index` deleted, which leaves a gap for the next click."""
        return self._with_landmark(index, None, LandmarkOrigin.DELETED, len(self.origins))

    def with_proposal(self, proposal: Array) -> "SpecimenRecord":
        """Return a copy whose PENDING landmarks are taken from the (k, 2) `proposal`."""
        landmarks = self.specimen.landmarks
        if landmarks is None or len(landmarks) != len(proposal):
            return self
        is_filled = np.array([origin is LandmarkOrigin.PENDING for origin in self.origins])
        origins = tuple(
            (LandmarkOrigin.SKIPPED if np.isnan(point).any() else LandmarkOrigin.PREDICTED)
            if fill
            else origin
            for origin, fill, point in zip(self.origins, is_filled, proposal, strict=True)
        )
        filled = np.where(is_filled[:, None], proposal, landmarks)
        return replace(self.with_geometry(landmarks=filled), origins=origins)

    def with_identity_of(self, predecessor: "SpecimenRecord") -> "SpecimenRecord":
        """Return a copy with the key, ID, text and annotated scale of the record that it replaces."""
        old, new = predecessor.specimen, self.specimen
        specimen = replace(
            new,
            id=old.id,
            name=old.name or new.name,
            comment=old.comment or new.comment,
            attributes={**old.attributes, **new.attributes},
        )
        if predecessor.has_user_text:
            specimen = replace(specimen, category=old.category, ignored=old.ignored)
        is_new_scale_annotated = new.scale is not None and new.scale_source is not ScaleSource.METADATA
        if (
            old.scale is not None
            and old.scale_source is not ScaleSource.METADATA
            and not is_new_scale_annotated
        ):
            specimen = specimen.with_scale(old.get_scale())
        return replace(
            self,
            specimen=specimen,
            key=predecessor.key,
            tags=predecessor.tags,
            has_user_text=predecessor.has_user_text,
        )

    def _with_landmark(
        self, index: int, point: Array | None, origin: LandmarkOrigin, count: int
    ) -> "SpecimenRecord":
        old = self.specimen.landmarks
        landmarks = np.full((count, 2), np.nan) if old is None else old.copy()
        origins = list(self.origins or (LandmarkOrigin.PENDING,) * count)
        landmarks[index], origins[index] = np.nan if point is None else point, origin
        return replace(self.with_geometry(landmarks=landmarks), origins=tuple(origins))


@dataclass(frozen=True)
class RulerRecord:
    """How a photo's ruler was measured.

    Attributes
    ----------
    line : Line or None
        The (row, column) ends of the measured line; None if no ruler was found.
    is_automatic : bool
        Whether the user has neither measured nor confirmed it, so that a later reading may replace it.
    note : str
        Why the user should review it; empty if there is no reason.
    """

    line: Line | None = None
    is_automatic: bool = False
    note: str = ""


def convert_to_line(points: ArrayLike) -> Line:
    """Return (2, 2) `points` as a `Line`."""
    start, end = np.reshape(np.asarray(points, float), (2, 2)).tolist()
    return tuple(start), tuple(end)


@dataclass(frozen=True, eq=False)
class ImageRecord:
    """The work on one photo or frame.

    Attributes
    ----------
    name : str
        The image's path from the project's root.
    frame : int or None
        The index in a stack.
    shape : tuple of int
        (rows, columns) of the image that was annotated.
    fingerprint : str
        Identifies the file by its bytes.
    entries : tuple of SpecimenRecord
    complete : bool
        Whether every specimen in the image is annotated.
    searched : bool
        Whether a model has been run on the whole image.
    scale : Scale or None
        The scale of this image.
    content_fingerprint : str
        Identifies the picture by its pixels, even after it is re-encoded, rotated or resized.
    file_version : tuple of int
        The file's metadata when it was fingerprinted. While they are equal, it is not read again.
    warning : str
        Why the annotations must be checked before they are trained on or exported; empty if they need not.
    retired_ids : tuple of str
        IDs of removed specimens, which are never generated again.
    ruler : RulerRecord or None
        The measurement that gave `scale`, or that was declined.
    time_s : float or None
        The time since the first frame of the clip, in seconds, if a run on the clip has stated it.
    """

    name: str
    frame: int | None = None
    shape: tuple[int, int] = UNKNOWN_SHAPE
    fingerprint: str = ""
    entries: tuple[SpecimenRecord, ...] = ()
    complete: bool = False
    searched: bool = False
    scale: Scale | None = None
    content_fingerprint: str = ""
    file_version: tuple[int, ...] = ()
    warning: str = ""
    retired_ids: tuple[str, ...] = ()
    ruler: RulerRecord | None = None
    time_s: float | None = None

    @property
    def key(self) -> FrameKey:
        """The key of the frame that the record belongs to."""
        return self.name, self.frame

    @property
    def label(self) -> str:
        """The name for messages, with the frame index if there is one."""
        return format_frame_label(self.name, self.frame)

    def get_entry(self, key: str | None) -> SpecimenRecord | None:
        """Return the specimen record with `key`, or None."""
        return next((entry for entry in self.entries if entry.key == key), None)

    def with_entry(self, entry: SpecimenRecord) -> "ImageRecord":
        """Return a copy in which `entry` replaces the record with its key, or is appended."""
        if self.get_entry(entry.key) is None:
            return replace(self, entries=(*self.entries, entry))
        return replace(self, entries=tuple(entry if old.key == entry.key else old for old in self.entries))

    def without_entry(self, key: str) -> "ImageRecord":
        """Return a copy without a specimen. A detection stays as DELETED, so that no run restores it."""
        entry = self.get_entry(key)
        if entry and isinstance(entry.specimen, Detection) and not entry.is_empty:
            return self.with_entry(replace(entry, status=Status.DELETED))
        return replace(self, entries=tuple(old for old in self.entries if old.key != key))

    def with_complete(self, complete: bool) -> "ImageRecord":
        """Return a copy with `complete` set. Marking an image as complete also clears its `warning`."""
        return replace(self, complete=complete, warning="" if complete else self.warning)

    def with_scale(self, scale: Scale | None, ruler: RulerRecord | None = None) -> "ImageRecord":
        """Return a copy with the image's own `scale`, and the `ruler` measurement that gave it."""
        return replace(self, scale=scale, ruler=ruler)

    def with_scale_unit(self, unit: str) -> "ImageRecord":
        """Return a copy in which every scale without a unit has `unit`; `self` if there is no such scale."""
        entries = tuple(
            replace(entry, specimen=replace(entry.specimen, unit=unit))
            if entry.specimen.scale is not None and not entry.specimen.unit
            else entry
            for entry in self.entries
        )
        scale = replace(self.scale, unit=unit) if self.scale and not self.scale.unit else self.scale
        return (
            self
            if (entries, scale) == (self.entries, self.scale)
            else replace(self, entries=entries, scale=scale)
        )

    def with_predictions(self, detections: Sequence[Detection], region: Box | None = None) -> "ImageRecord":
        """Replace the unreviewed predictions with the detections of a new run.

        Every other record stays, and suppresses the detection that matches it. A detection inherits the ID
        and text of the prediction that it replaces. A prediction with a user's text is never dropped.

        Parameters
        ----------
        detections : sequence of Detection
        region : Box, optional
            The part of the image that was searched. Predictions centred outside it stay.
        """
        outdated = [
            entry
            for entry in self.entries
            if entry.status is Status.PREDICTED and _is_centred_in(entry.specimen.bounds, region)
        ]
        kept = [entry for entry in self.entries if entry not in outdated]
        suppressed = match_specimens(detections, [entry.specimen for entry in kept if not entry.is_empty])
        remaining = [detection for index, detection in enumerate(detections) if index not in suppressed]
        predecessors = match_specimens(
            remaining, [entry.specimen for entry in outdated], MIN_SUCCESSOR_SIMILARITY
        )
        added = [SpecimenRecord.from_specimen(detection) for detection in remaining]
        for index, old_index in predecessors.items():
            added[index] = added[index].with_identity_of(outdated[old_index])
        replaced = set(predecessors.values())
        kept += [
            entry for index, entry in enumerate(outdated) if entry.has_user_text and index not in replaced
        ]
        return replace(self, entries=(*kept, *added), searched=self.searched or region is None)

    def list_hard_negatives(self) -> list[Specimen]:
        """Return the rejected detections, except poor fits to a real specimen, which are not background."""
        confirmed = [entry.specimen for entry in self.entries if entry.is_confirmed]
        return [
            entry.specimen
            for entry in self.entries
            if entry.status is Status.REJECTED
            and all(compute_similarity(entry.specimen, other) < MIN_MATCH_SIMILARITY for other in confirmed)
        ]

    def revert_edit(self, before: "ImageRecord", after: "ImageRecord") -> "ImageRecord":
        """Return a copy with the edit from `before` to `after` undone, and later edits kept."""
        record = self
        for entry in before.entries:
            if after.get_entry(entry.key) is not entry:
                record = record.with_entry(entry)
        added_keys = {entry.key for entry in after.entries if before.get_entry(entry.key) is None}
        reverted = {
            name: getattr(before, name)
            for name in ("complete", "searched", "scale", "ruler", "warning")
            if getattr(before, name) != getattr(after, name)
        }
        entries = tuple(entry for entry in record.entries if entry.key not in added_keys)
        return replace(record, entries=entries, **reverted)


def _is_centred_in(box: Box, region: Box | None) -> bool:
    if region is None:
        return True
    row, column = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    return region[0] <= row <= region[2] and region[1] <= column <= region[3]
