"""Tracking and detection on whole clips of a project. Memory does not grow with a clip's length."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, takewhile
from typing import TYPE_CHECKING, NamedTuple

from shapefinder.core.data.clip import Clip
from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.parameters import Search, Tracking
from shapefinder.core.data.specimen import Detection
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count
from shapefinder.project.clip_writer import ClipWriter
from shapefinder.project.clips import ProjectClip
from shapefinder.project.frame_list import FrameList
from shapefinder.project.store import Project
from shapefinder.workflows.project_tasks import convert_to_project_scheme, prepare_project

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model

_CHUNK_FRAME_COUNT = 100
"""`run_detection` holds all its results, so it gets this many frames at a time."""


class ClipRun(NamedTuple):
    """The `lines` that summarise a run, and its `failures`, one for each clip that ended early."""

    lines: list[str]
    failures: list[str]


def track_in_project(
    project: Project,
    frames: FrameList,
    clips: Sequence[ProjectClip],
    model: "Model",
    search: Search,
    tracking: Tracking,
) -> Steps[ClipRun]:
    """Run `run_tracking`, and save the results as they come. The clips' track edits apply to them.

    Repeating a cancelled run resumes it.

    Parameters
    ----------
    project : Project
    frames : FrameList
        The open frames, which supply the clips' pixels.
    clips : sequence of ProjectClip
    model : Model
    search : Search
    tracking : Tracking
    """
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.checkpoint import remove_checkpoint
    from shapefinder.workflows.track import run_tracking

    prepare_project(project, model)
    project.commit()

    def track_clip(clip: ProjectClip) -> Steps[Sequence[str]]:
        writer = ClipWriter(project, clip)
        try:
            batch = yield from run_tracking(
                model,
                [_bind_clip(project, frames, clip)],
                search,
                tracking,
                journal=clip.journal_path,
                save=lambda photo: writer.add_frame(_convert_photo(project, model, photo)),
            )
        finally:
            writer.flush()
        return batch.failures

    failures: list[str] = []
    for clip, start, stop in _divide_progress(clips):
        failures += yield from rescale_progress(track_clip(clip), start, stop)
    for clip in clips:
        remove_checkpoint(clip.journal_path)
    return ClipRun([_describe_tracks(clip) for clip in clips], failures)


def detect_in_clips(
    project: Project,
    frames: FrameList,
    clips: Sequence[ProjectClip],
    model: "Model",
    search: Search = Search(),
    only_remaining: bool = False,
) -> Steps[ClipRun]:
    """Search each frame of `clips` on its own, as `track_in_project` does with tracking.

    With `only_remaining`, a clip's run continues after the frames that it has reached.
    """
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.detect import run_detection

    prepare_project(project, model)

    def search_clip(clip: ProjectClip) -> Steps[Sequence[str]]:
        bound = _bind_clip(project, frames, clip)
        writer = ClipWriter(project, clip, is_resumed=only_remaining and clip.refresh().searched_count > 0)
        for start in range(writer.frame_count, len(bound.frames), _CHUNK_FRAME_COUNT):
            chunk = bound.frames[start : start + _CHUNK_FRAME_COUNT]
            fractions = start / len(bound.frames), (start + len(chunk)) / len(bound.frames)
            stage = f"{bound.name}, from frame {start}"
            batch = yield from rescale_progress(run_detection(model, chunk, search), *fractions, stage)
            photos = {photo.source: photo for photo in batch.dataset.photos}
            for frame in takewhile(photos.__contains__, chunk):
                photo = replace(photos[frame], time_s=bound.get_time(writer.frame_count))
                writer.add_frame(_convert_photo(project, model, photo))
            writer.flush()
            if batch.failures:
                return batch.failures[:1]
        return ()

    failures: list[str] = []
    for clip, start, stop in _divide_progress(clips):
        failures += yield from rescale_progress(search_clip(clip), start, stop)
    lines = [
        f"{clip.clip.name}: searched {format_count(clip.state.searched_count, 'frame')}." for clip in clips
    ]
    return ClipRun(lines, failures)


def _divide_progress(clips: Sequence[ProjectClip]) -> list[tuple[ProjectClip, float, float]]:
    """Return each clip with the fractions of all frames at which it starts and stops."""
    counts = [0, *accumulate(len(clip.clip.frames) for clip in clips)]
    return [
        (clip, start / counts[-1], stop / counts[-1])
        for clip, (start, stop) in zip(clips, pairwise(counts), strict=True)
    ]


def _bind_clip(project: Project, frames: FrameList, clip: ProjectClip) -> Clip:
    """Return the clip with the project's frame rate, and with the channel or layer that is open."""
    timed = clip.get_timed_clip(project.settings.frame_rate)
    return replace(timed, frames=[frames.get_frame(frame.key) or frame for frame in timed.frames])


def _convert_photo(project: Project, model: "Model", photo: Photo) -> Photo:
    detections = [specimen for specimen in photo.specimens if isinstance(specimen, Detection)]
    return replace(photo, specimens=tuple(convert_to_project_scheme(project, model, detections)))


def _describe_tracks(clip: ProjectClip) -> str:
    state = clip.refresh()
    text = (
        f"{clip.clip.name}: {format_count(len(state.numbering.segments), 'track')} in "
        f"{format_count(state.searched_count, 'frame')}."
    )
    if count := state.numbering.unapplied_count:
        text += f" {format_count(count, 'edited link')} did not apply, as the animal was not tracked there."
    return text
