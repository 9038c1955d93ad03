"""The scales of a project's photos."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale, resolve_scale
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import normalize_unit
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.project.frames import RecordEdit, edit_record, iterate_records
from shapefinder.project.records import ImageRecord
from shapefinder.project.store import Project


def resolve_record_scale(
    project: Project, frame: FrameSource | None, record: ImageRecord, specimen: Specimen | None = None
) -> Scale | None:
    """Return the scale that exports give to a specimen, with its source.

    Parameters
    ----------
    project : Project
    frame : FrameSource or None
        The record's frame, whose metadata are read if no other scale applies.
    record : ImageRecord
    specimen : Specimen, optional
        One of the record's specimens. By default the first that has a scale of its own.
    """
    specimens = [entry.specimen for entry in record.entries] if specimen is None else [specimen]
    specimen_scale = next(filter(None, map(Specimen.get_scale, specimens)), None)
    scale = resolve_scale(
        photo=record.scale or project.get_clip_scale(record.key),
        specimen=specimen_scale,
        project=project.settings.scale,
    )
    if scale is not None or frame is None:
        return scale
    try:
        return resolve_scale(metadata=frame.read_scale())
    except ShapefinderError:
        return None  # The record holds all else that an export needs of an unreadable image.


def set_scales(
    project: Project, frames: Sequence[FrameSource], find_scale: Callable[[FrameSource], Scale | None]
) -> Steps[list[RecordEdit]]:
    """Give each frame the scale that `find_scale` returns for it, if any. Return the edits."""
    edits = []
    for index, frame in enumerate(frames):
        yield Progress("Setting scales", index / len(frames))
        if scale := find_scale(frame):
            change = partial(ImageRecord.with_scale, scale=scale)
            edits.append(RecordEdit(frame, *edit_record(project, frame, change)))
    return edits


def set_scale_unit(project: Project, frames: Sequence[FrameSource], unit: str) -> Steps[list[RecordEdit]]:
    """Give `unit` to each scale that has none, such as a TPS file's SCALE. Return the edits of `frames`."""
    change = partial(ImageRecord.with_scale_unit, unit=normalize_unit(unit))
    default = project.settings.scale
    if default is not None and not default.unit:
        project.set_scale(replace(default, unit=normalize_unit(unit)))
    unitless = [frame for frame, record in iterate_records(project, frames) if change(record) is not record]
    edits = []
    for index, frame in enumerate(unitless):
        yield Progress("Setting the unit", index / len(unitless))
        edits.append(RecordEdit(frame, *edit_record(project, frame, change)))
    return edits
