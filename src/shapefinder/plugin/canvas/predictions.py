"""Single predictions that are added to a frame outside a detection run."""

from dataclasses import replace

from shapefinder.core.data.specimen import Detection
from shapefinder.project.matching import match_specimens
from shapefinder.project.records import ImageRecord, SpecimenRecord


def create_prediction(detection: Detection, min_score: float) -> SpecimenRecord:
    """Return an unreviewed entry. One that `min_score` would hide stays visible, and is doubtful."""
    is_weak = detection.score < min_score
    entry = SpecimenRecord.from_specimen(replace(detection, doubtful=detection.doubtful or is_weak))
    return replace(entry, is_requested=is_weak)


def add_prediction(
    record: ImageRecord, prediction: SpecimenRecord, min_score: float
) -> tuple[ImageRecord, str]:
    """Add `prediction` to `record`, unless an entry that is visible at `min_score` is the same specimen.

    It replaces a hidden, rejected or deleted entry of the same specimen, and inherits its ID and text.

    Returns
    -------
    record : ImageRecord
    key : str
        The key of the specimen's entry.
    """
    for is_visible in (True, False):
        entries = [entry for entry in record.entries if entry.is_visible(min_score) == is_visible]
        matches = match_specimens([prediction.specimen], [entry.specimen for entry in entries])
        if matches:
            match = entries[matches[0]]
            return record if is_visible else record.with_entry(prediction.with_identity_of(match)), match.key
    return record.with_entry(prediction), prediction.key
