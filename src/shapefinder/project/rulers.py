"""Ruler readings in a project: saving them, and listing those that need review."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale, ScaleSource, resolve_scale
from shapefinder.project.frames import iterate_records
from shapefinder.project.records import ImageRecord, RulerRecord, convert_to_line
from shapefinder.project.store import Project

if TYPE_CHECKING:
    from shapefinder.core.inference.rulers.reading import RulerReading


def get_user_scale(record: ImageRecord) -> Scale | None:
    """Return the scale that the user measured, confirmed or imported for the photo, if there is one."""
    is_automatic = record.ruler is not None and record.ruler.is_automatic
    if record.scale is not None and not is_automatic:
        return record.scale
    scales = (resolve_scale(specimen=entry.specimen.get_scale()) for entry in record.entries)
    return next((scale for scale in scales if scale and scale.source is not ScaleSource.METADATA), None)


def apply_reading(record: ImageRecord, reading: "RulerReading") -> ImageRecord:
    """Return `record` with an automatic `reading`, or `record` itself if its scale takes precedence.

    A declined reading leaves an earlier one in place, since the photo may show another ruler.
    """
    if get_user_scale(record) or (reading.scale is None and record.scale is not None):
        return record
    line = None if reading.ends is None else convert_to_line(reading.ends)
    return record.with_scale(reading.scale, RulerRecord(line, is_automatic=True, note=reading.note))


def confirm_reading(record: ImageRecord) -> ImageRecord:
    """Return `record` without its review note. Later readings then leave its scale alone."""
    if record.ruler is None or record.scale is None:
        return record.with_scale(record.scale)
    return record.with_scale(record.scale, replace(record.ruler, is_automatic=False, note=""))


def list_review_frames(project: Project, frames: Sequence[FrameSource]) -> list[FrameSource]:
    """Return those of `frames` whose reading was declined or is an outlier, and is not yet reviewed."""
    return [frame for frame, record in iterate_records(project, frames) if record.ruler and record.ruler.note]
