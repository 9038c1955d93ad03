"""The ruler workflow applied to an open project."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import isclose
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import convert_scale
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.project.frames import RecordEdit, edit_record
from shapefinder.project.rulers import apply_reading, get_user_scale, list_review_frames
from shapefinder.project.scales import resolve_record_scale
from shapefinder.project.store import Project

if TYPE_CHECKING:
    from shapefinder.core.inference.rulers.reading import RulerReading

# The fraction of the work that is done after each stage.
_LEARNT, _READ = 0.03, 0.9
_MAX_RELATIVE_DIFFERENCE = 0.05


@dataclass(frozen=True, eq=False)
class ProjectReadings:
    """The `edits` that reading a ruler saved, `messages` for the user, and whether they hold warnings."""

    edits: list[RecordEdit]
    messages: list[str]
    has_warnings: bool


def read_project_rulers(
    project: Project,
    frames: Sequence[FrameSource],
    marked_frame: FrameSource,
    marks: ArrayLike,
    length: float,
    unit: str,
) -> Steps[ProjectReadings]:
    """Learn the ruler in `marked_frame`, read it in all `frames`, and save the readings.

    A scale that the user measured or imported is kept, and reported if the reading disagrees with it.

    Parameters
    ----------
    project : Project
    frames : sequence of FrameSource
    marked_frame : FrameSource
    marks, length, unit
        As in `run_ruler_learning`.
    """
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.rulers import run_ruler_learning, run_ruler_reading

    ruler = yield from rescale_progress(run_ruler_learning(marked_frame, marks, length, unit), 0, _LEARNT)
    batch = yield from rescale_progress(run_ruler_reading(ruler, frames), _LEARNT, _READ)
    readings = dict(batch.readings)
    if marked_frame in readings and readings[marked_frame].scale is None:
        readings[marked_frame] = ruler.reading

    edits, failures = [], list(batch.failures)
    for index, (frame, reading) in enumerate(readings.items()):
        yield Progress("Saving", _READ + (1 - _READ) * index / len(readings))
        if reading.reason in batch.failures:
            continue
        try:
            before, after = edit_record(project, frame, partial(apply_reading, reading=reading))
        except FileError as error:
            failures.append(str(error))
        else:
            edits += [] if after is before else [RecordEdit(frame, before, after)]

    read_count = sum(edit.after.scale is not None for edit in edits)
    messages = [f"Read the {ruler.description} in {format_count(read_count, 'photo')}."]
    if kept_count := sum(get_user_scale(project.read_record(frame.key)) is not None for frame in frames):
        messages.append(f"Kept the measured or imported scale of {format_count(kept_count, 'photo')}.")
    warnings = [*_describe_disagreements(project, readings, edits), *failures]
    if review_count := len(list_review_frames(project, frames)):
        warnings.append(f"Please review {format_count(review_count, 'photo')}.")
    return ProjectReadings(edits, [*messages, *warnings], bool(warnings))


def _describe_disagreements(
    project: Project, readings: dict[FrameSource, "RulerReading"], edits: Sequence[RecordEdit]
) -> list[str]:
    """Name the photos whose reading differs from a scale that was kept, or from one that it overrides."""
    kept = [
        frame.label
        for frame, reading in readings.items()
        if _are_different(reading.scale, get_user_scale(project.read_record(frame.key)))
    ]
    overridden = [
        frame.label
        for frame, before, after in edits
        if _are_different(after.scale, resolve_record_scale(project, frame, before))
    ]
    difference = f"The reading differs by over {_MAX_RELATIVE_DIFFERENCE:.0%} from the"
    return [
        f"{difference} {description}: {format_truncated_list(labels)}."
        for description, labels in (("kept scale of", kept), ("earlier scale, which it replaces", overridden))
        if labels
    ]


def _are_different(reading: Scale | None, other: Scale | None) -> bool:
    """Scales whose units cannot be converted do not count as different."""
    if reading is None or other is None:
        return False
    size = convert_scale(Specimen().with_scale(other), reading.unit)
    return size is not None and not isclose(size, reading.size, rel_tol=_MAX_RELATIVE_DIFFERENCE)
