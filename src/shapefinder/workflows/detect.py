"""The detection workflow: on threads or a cluster, past unreadable images, and resumable."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import ArrayFrame, FrameSource, Sliceable
from shapefinder.core.data.parameters import Search
from shapefinder.core.data.scale import resolve_scale
from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.inference.photo_search import search_photo
from shapefinder.core.inference.tiling import detect_tiled, translate_detection
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.parallel import count_cores
from shapefinder.core.runtime.progress import Progress, ProgressCallback, Steps, run_to_completion
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_count, format_truncated_list
from shapefinder.io.backbone_weights import attach_backbone
from shapefinder.io.discovery import list_images
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.naming import assign_specimen_ids
from shapefinder.io.images.frames import FileFrame, describe_truncated_videos, list_file_frames
from shapefinder.io.images.lazy_arrays import CroppedArray
from shapefinder.io.images.reading import MIN_IMAGE_SIDE, count_channels
from shapefinder.workflows.checkpoint import Checkpoint, FrameResult
from shapefinder.workflows.cluster import connect_cluster
from shapefinder.workflows.threads import iterate_completed, open_thread_pool

SaveCallback = Callable[[FrameSource, Sequence[Detection]], object]


@dataclass(frozen=True, eq=False)
class Batch:
    """The result of a detection run. Each input is in `dataset`, `failures` or `skipped`.

    Attributes
    ----------
    dataset : Dataset
        One photo for each frame that was searched, including those with no detection.
    failures : tuple of str
        One message for each image that could not be searched.
    resumed : int
        The number of frames whose result came from the journal.
    skipped : tuple of str
        Messages that name the image-like files that were not read.
    """

    dataset: Dataset
    failures: tuple[str, ...] = ()
    resumed: int = 0
    skipped: tuple[str, ...] = ()

    @property
    def scores(self) -> list[float]:
        """The score of every detection."""
        return [specimen.score for _, specimen in self.dataset.specimens() if isinstance(specimen, Detection)]

    def summary(self, min_score: float = 0) -> list[str]:
        """Return lines that count the detections from `min_score` up, and name the inputs that gave none."""
        photos = self.dataset.photos
        counts = [
            sum(
                isinstance(specimen, Detection) and specimen.score >= min_score
                for specimen in photo.specimens
            )
            for photo in photos
        ]
        resumed = f", {self.resumed} from an earlier run" if self.resumed else ""
        lines = [
            f"Found {format_count(sum(counts), 'object')} in {format_count(len(photos), 'image')}{resumed}."
        ]
        if labels := [photo.label for photo, count in zip(photos, counts, strict=True) if not count]:
            names = format_truncated_list(labels, MAX_LISTED_ITEMS)
            lines.append(f"No detection in {format_count(len(labels), 'image')}: {names}")
        if self.failures:
            lines.append(f"Could not search {format_count(len(self.failures), 'image')}.")
        return [*lines, *self.skipped, *self.dataset.notes]


def run_detection(
    model: Model,
    frames: Sequence[FrameSource],
    search: Search = Search(),
    *,
    region: Box | None = None,
    threads: int | None = None,
    journal: PathName | None = None,
    scheduler: str | None = None,
    save: SaveCallback | None = None,
) -> Steps[Batch]:
    """Search frames. Only those that are being searched are in memory.

    Detections get an ID, and the scale that their image's metadata state, if any.

    Parameters
    ----------
    model : Model
    frames : sequence of FrameSource
    search : Search
    region : Box, optional
        The (top, left, bottom, right) part of each frame to search, in pixels.
    threads : int, optional
        The number of frames to search at a time. By default, the number of cores.
    journal : path, optional
        A directory that receives each result as it comes, and from which a repeated run resumes.
    scheduler : str, optional
        The address of a Dask cluster to use instead of threads.
    save : callable, optional
        Called with each frame and its detections as they come. If it raises, the run ends.
    """
    checkpoint = Checkpoint(Path(journal), (model, search, region)) if journal else None
    results = (yield from _load_results(checkpoint, frames)) if checkpoint else {}
    resumed_count = done_count = len(results)
    pending = [frame for frame in frames if frame not in results]
    if pending:
        model = yield from attach_backbone(model)
    failures = []
    fractions: dict[FrameSource, float] = {}
    work = partial(_search_frame, model, search, region)
    threads = threads or count_cores()
    # Threads that no frame needs go to the tiles.
    local_work = partial(work, threads=max(threads // max(len(pending), 1), 1))
    executor = (
        connect_cluster(scheduler, work)
        if scheduler and pending
        else open_thread_pool(local_work, threads, fractions)
    )
    with executor as submit:
        futures = [submit(frame) for frame in pending]
        for index in iterate_completed(futures):
            if index is not None:
                frame, done_count = pending[index], done_count + 1
                fractions.pop(frame, None)
                try:
                    results[frame] = futures[index].result()
                except FileError as error:
                    failures.append(str(error))
                except ChildProcessError as error:
                    failures.append(f"{frame.path}: {error}")
                else:
                    if checkpoint:
                        checkpoint.save(frame, results[frame])
                    if save:
                        save(frame, results[frame].detections)
            fraction = (done_count + sum(fractions.copy().values())) / len(frames)
            yield Progress(f"Detecting, {done_count} of {len(frames)} images done", fraction)

    photos = tuple(
        Photo(
            frame.path or Path(frame.label),
            result.shape,
            result.detections,
            frame.frame,
            complete=False,
            source=frame,
        )
        for frame in frames
        if (result := results.get(frame))
    )
    dataset = Dataset(photos, model.scheme, notes=_describe_unusable_pixel_sizes(results))
    return Batch(assign_specimen_ids(dataset), tuple(sorted(set(failures))), resumed_count)


def run_file_detection(
    model: Model,
    paths: Iterable[PathName],
    search: Search = Search(),
    channel: int | None = None,
    threads: int | None = None,
    journal: PathName | None = None,
    scheduler: str | None = None,
) -> Steps[Batch]:
    """Call `run_detection` on every frame of the image files and directories in `paths`.

    `channel` is the only channel to read, from 0. By default it is the one that the model was trained on.
    """
    paths = list(paths)
    listing = list_images(paths)
    skipped = (*listing.describe_skipped(), *describe_truncated_videos(listing.images))
    if not listing.images:
        names = format_truncated_list(list(map(str, paths)))
        raise ShapefinderError(" ".join([f"{names}: no images there.", *skipped]))
    frames: list[FrameSource] = []
    for path in listing.images:
        yield Progress("Listing images", 0.0)
        frames += list_file_frames(path.absolute(), path.name, channel)
    batch = yield from run_detection(
        model, frames, search, threads=threads, journal=journal, scheduler=scheduler
    )
    return replace(batch, skipped=skipped)


def select_model_channel(model: Model, frame: FrameSource) -> FrameSource:
    """Return the channel of `frame` that `model` was trained on, unless the frame is a single channel."""
    if model.channel is None:
        return frame
    if isinstance(frame, FileFrame):
        has_choice = frame.channel is None and count_channels(frame.path, frame.frame) > 1
        return replace(frame, channel=model.channel) if has_choice else frame
    shape = frame.open().shape
    if len(shape) == 2 or model.channel >= shape[2]:
        return frame
    return ArrayFrame(frame.load()[..., model.channel], name=frame.name, frame=frame.frame, path=frame.path)


def _load_results(
    checkpoint: Checkpoint, frames: Sequence[FrameSource]
) -> Steps[dict[FrameSource, FrameResult]]:
    results = {}
    for frame in frames:
        if result := checkpoint.load(frame):
            results[frame] = result
            yield Progress("Resuming", len(results) / len(frames))
    return results


def _describe_unusable_pixel_sizes(frames: Iterable[FrameSource]) -> tuple[str, ...]:
    """Name the files whose metadata state a pixel size that is no scale."""
    frames_by_path = {frame.path: frame for frame in frames if isinstance(frame, FileFrame)}
    names_by_warning = defaultdict(list)
    for path, frame in sorted(frames_by_path.items()):
        with suppress(FileError):  # The file may have been removed since it was searched.
            if (pixel_size := frame.read_pixel_size()) and pixel_size.warning:
                names_by_warning[pixel_size.warning].append(path.name)
    return tuple(f"{format_truncated_list(names)}: {warning}." for warning, names in names_by_warning.items())


def _search_frame(
    model: Model,
    search: Search,
    region: Box | None,
    frame: FrameSource,
    threads: int = 1,
    report: ProgressCallback | None = None,
) -> FrameResult:
    with add_path_to_errors(frame.path or frame.label, "could not be searched"):
        pixels = select_model_channel(model, frame).open()
        crop, origin = (pixels, (0, 0)) if region is None else _crop_region(pixels, region)
        search_pixels = search_photo if region is None else detect_tiled
        detections = run_to_completion(search_pixels(model, crop, search, threads), report)
        scale = resolve_scale(metadata=frame.read_scale())
    placed = (translate_detection(detection, origin).with_scale(scale) for detection in detections)
    return FrameResult((pixels.shape[0], pixels.shape[1]), tuple(placed))


def _crop_region(pixels: Sliceable, region: Box) -> tuple[Sliceable, tuple[int, int]]:
    """Return the part of `pixels` in `region`, and the (row, column) of its first pixel."""
    corners = np.clip(np.reshape(region, (2, 2)) + 0.5, 0, pixels.shape[:2])
    (top, left), (bottom, right) = corners.astype(int).tolist()
    if min(bottom - top, right - left) < MIN_IMAGE_SIDE:
        raise ShapefinderError(
            f"the region in view covers only {right - left} x {bottom - top} of its pixels"
        )
    return CroppedArray(pixels, range(top, bottom), range(left, right)), (top, left)
