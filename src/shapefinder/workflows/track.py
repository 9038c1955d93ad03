"""The tracking workflow: one segment of one clip in memory at a time, and resumable."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from shapefinder.core.data.clip import Clip
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.parameters import Search, Tracking
from shapefinder.core.data.scale import resolve_scale
from shapefinder.core.data.specimen import MIN_DOUBTFUL_LINK
from shapefinder.core.inference.tracking.clip_tracking import ClipTracker, TrackedFrame
from shapefinder.core.inference.tracking.track import TrackerState
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.parallel import count_cores, rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.backbone_weights import attach_backbone
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.naming import make_clip_stems
from shapefinder.io.images.clips import ClipListing, list_clips
from shapefinder.workflows.checkpoint import FrameResult, compute_digest
from shapefinder.workflows.detect import Batch, select_model_channel
from shapefinder.workflows.track_journal import ClipJournal

PhotoCallback = Callable[[Photo], object]

# A segment ends before `Tracking.search_interval` frames if its pixels reach this size.
_MAX_SEGMENT_BYTES = 2**29


@dataclass
class ClipSummary:
    """The counts of one clip's result. `name` is that of the clip."""

    name: str
    frame_count: int = 0
    track_count: int = 0
    interpolated_count: int = 0
    doubtful_link_count: int = 0

    def describe(self) -> str:
        """Return the counts as a sentence."""
        counts = f"{format_count(self.track_count, 'track')} in {format_count(self.frame_count, 'frame')}"
        return (
            f"{self.name}: {counts}, with {format_count(self.interpolated_count, 'interpolated position')} "
            f"and {format_count(self.doubtful_link_count, 'doubtful link')}."
        )


@dataclass(frozen=True, eq=False)
class TrackingBatch(Batch):
    """The result of a tracking run.

    Attributes
    ----------
    clips : tuple of ClipSummary
        One for each clip that has a readable frame.
    """

    clips: tuple[ClipSummary, ...] = ()

    def summary(self, min_score: float = 0) -> list[str]:
        """Return a line for each clip, and the messages about inputs. No score removes a tracked position."""
        lines = [clip.describe() for clip in self.clips]
        if self.resumed:
            lines.append(f"{format_count(self.resumed, 'frame')} came from an earlier run.")
        if self.failures:
            lines.append(f"Could not read {format_count(len(self.failures), 'clip')} to the end.")
        return [*lines, *self.skipped]


def run_tracking(
    model: Model,
    clips: Sequence[Clip],
    search: Search = Search(),
    tracking: Tracking = Tracking(),
    *,
    threads: int | None = None,
    journal: PathName | None = None,
    save: PhotoCallback | None = None,
) -> Steps[TrackingBatch]:
    """Track the animals of each clip. An unreadable frame ends its clip, and is reported in `failures`.

    Detections get a track number, an ID, and the scale that their frame's metadata state, if any.

    Parameters
    ----------
    model : Model
    clips : sequence of Clip
    search : Search
        `min_score` is needed to start a track, not to continue one.
    tracking : Tracking
    threads : int, optional
        By default, the number of cores. Results do not depend on it.
    journal : path, optional
        A directory that receives each segment, and from which a repeated run resumes with the same result.
    save : callable, optional
        Called with every frame, in order, once its detections are final. The result's `dataset` is then
        empty, and memory does not grow with the number of frames.
    """
    settings_digest = compute_digest((model, search, tracking)) if journal else ""
    model = yield from attach_backbone(model)
    photos: list[Photo] = []
    summaries, failures = [], []
    total_count = sum(len(clip.frames) for clip in clips)
    done_count = resumed_count = 0
    with ExitStack() as cleanup:
        # BLAS's own threads would compete with the pool's, and its sums would depend on their number.
        cleanup.enter_context(threadpool_limits(1))
        executor: Executor | None = None
        if (thread_count := threads or count_cores()) > 1:
            executor = ThreadPoolExecutor(thread_count)
            cleanup.callback(executor.shutdown, cancel_futures=True)
        for clip, stem in zip(clips, make_clip_stems([clip.name for clip in clips]), strict=True):
            if not clip.frames:
                continue
            clip_journal = ClipJournal(Path(journal), settings_digest, clip) if journal else None
            state = clip_journal.state if clip_journal else TrackerState()
            run = _ClipRun(model, clip, stem, clip_journal, save or photos.append)
            steps = run.track_frames(ClipTracker(model, search, tracking, state, executor), tracking)
            start, done_count = done_count, done_count + len(clip.frames)
            if failure := (yield from rescale_progress(steps, start / total_count, done_count / total_count)):
                failures.append(failure)
            resumed_count += state.frame_count
            summaries += [run.summary] if run.summary.frame_count else []
    dataset = Dataset(tuple(photos), model.scheme)
    return TrackingBatch(dataset, tuple(failures), resumed_count, clips=tuple(summaries))


def run_file_tracking(
    model: Model,
    paths: Iterable[PathName],
    search: Search = Search(),
    tracking: Tracking = Tracking(),
    channel: int | None = None,
    threads: int | None = None,
    journal: PathName | None = None,
    save: PhotoCallback | None = None,
    frame_rate: float | None = None,
) -> Steps[TrackingBatch]:
    """Call `run_tracking` on the clips of `find_clips`."""
    yield Progress("Listing clips", 0.0)
    listing = find_clips(paths, channel, frame_rate)
    batch = yield from run_tracking(
        model, listing.clips, search, tracking, threads=threads, journal=journal, save=save
    )
    return replace(batch, skipped=tuple(listing.notes))


def find_clips(
    paths: Iterable[PathName], channel: int | None = None, frame_rate: float | None = None
) -> ClipListing:
    """Return the result of `list_clips`, or raise ShapefinderError if it holds no clip."""
    paths = list(paths)
    listing = list_clips(paths, channel, frame_rate)
    if not listing.clips:
        names = format_truncated_list(list(map(str, paths)))
        raise ShapefinderError(" ".join([f"{names}: no clip to track.", *listing.notes]))
    return listing


class _ClipRun:
    """Reads one clip's segments, and passes its final frames to the journal and to `save`."""

    def __init__(
        self, model: Model, clip: Clip, stem: str, journal: ClipJournal | None, save: PhotoCallback
    ) -> None:
        self.summary = ClipSummary(clip.name)
        self._model, self._clip, self._stem, self._journal, self._save = model, clip, stem, journal, save

    def track_frames(self, tracker: ClipTracker, tracking: Tracking) -> Steps[str]:
        """Replay the journal and track the remaining frames. Return the message of a failure, if any."""
        total_count, failure = len(self._clip.frames), ""
        stage = f"Tracking {self._clip.name}"
        for result in self._journal.read_frames() if self._journal else ():
            self._save_frames([result])
            yield Progress("Resuming", self.summary.frame_count / total_count)
        while not failure and (start := tracker.state.frame_count) < total_count:
            segment: list[Array] = []
            try:
                # The first segment starts with a key frame too.
                for pixels in self._read_segment(start, tracking.search_interval + (start == 0)):
                    segment.append(pixels)
                    yield Progress(stage, start / total_count)
            except FileError as error:
                failure = str(error)
            if segment:
                span = start / total_count, (start + len(segment)) / total_count
                with add_path_to_errors(self._clip.frames[start].path or self._clip.name):
                    frames = yield from rescale_progress(tracker.track_segment(segment), *span, stage)
                results = _convert_frames(frames)
                # A later run may read on, and must then end this segment where an uninterrupted one does.
                if self._journal and not failure:
                    self._journal.append(results, tracker.state)
                self._save_frames(results)
        self._save_frames(_convert_frames(tracker.finish()))
        return failure

    def _read_segment(self, start: int, max_frame_count: int) -> Iterator[Array]:
        byte_count = 0
        for frame in self._clip.frames[start : start + max_frame_count]:
            with add_path_to_errors(frame.path or frame.label, "could not be read"):
                pixels = select_model_channel(self._model, frame).load()
            yield pixels
            if (byte_count := byte_count + pixels.nbytes) >= _MAX_SEGMENT_BYTES:
                return

    def _save_frames(self, results: Sequence[FrameResult]) -> None:
        summary = self.summary
        for result in results:
            index = summary.frame_count
            frame = self._clip.frames[index]
            prefix = f"{self._stem}_f{index if frame.frame is None else frame.frame}"
            scale = resolve_scale(metadata=frame.read_scale())
            detections = tuple(
                replace(detection, id=f"{prefix}_t{detection.track}").with_scale(scale)
                for detection in result.detections
            )
            summary.frame_count += 1
            summary.track_count = max([summary.track_count, *(item.track or 0 for item in detections)])
            summary.interpolated_count += sum(item.interpolated for item in detections)
            summary.doubtful_link_count += sum(item.link_doubt >= MIN_DOUBTFUL_LINK for item in detections)
            photo = Photo(
                frame.path or Path(frame.name),
                result.shape,
                detections,
                frame.frame,
                complete=False,
                source=frame,
                time_s=self._clip.get_time(index),
                clip=self._clip.name,
            )
            self._save(photo)


def _convert_frames(frames: Sequence[TrackedFrame]) -> list[FrameResult]:
    return [FrameResult(shape, tuple(detections)) for shape, detections in frames]
