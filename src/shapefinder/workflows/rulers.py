"""The ruler workflow: learn a marked ruler, read it in many frames, and apply the scales."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from numpy.typing import ArrayLike

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import resolve_scale
from shapefinder.core.data.units import normalize_unit
from shapefinder.core.inference.rulers.reading import RulerReading
from shapefinder.core.inference.rulers.ruler import Ruler, flag_outliers, learn_ruler
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.parallel import count_cores, rescale_progress, run_in_thread
from shapefinder.core.runtime.progress import Progress, ProgressCallback, Steps
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_count, format_truncated_list
from shapefinder.io.discovery import list_images
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.images.frames import get_frame_source, list_file_frames
from shapefinder.io.scales import describe_non_square_pixels
from shapefinder.workflows.threads import iterate_completed, open_thread_pool

_MAX_MEGAPIXELS = 250
"""A frame is searched whole, in memory."""


@dataclass(frozen=True, eq=False)
class ScaleBatch:
    """The result of reading a ruler in many frames.

    Attributes
    ----------
    readings : dict of FrameSource to RulerReading
        One for each frame, in the order of the input. An unreadable frame has its error as the reason.
    failures : tuple of str
        One message for each file that could not be read.
    skipped : tuple of str
        Messages that name the image-like files that were not read.
    """

    readings: dict[FrameSource, RulerReading]
    failures: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def review_queue(self) -> list[FrameSource]:
        """The frames that were declined or are outliers."""
        return [frame for frame, reading in self.readings.items() if reading.needs_review]

    def summary(self) -> list[str]:
        """Return lines that count the readings, and name the declined frames and the outliers."""
        scales = [reading.scale for reading in self.readings.values() if reading.scale]
        line = f"Read the ruler in {len(scales)} of {format_count(len(self.readings), 'image')}"
        if scales:
            sizes = [scale.size for scale in scales]
            limits = dict.fromkeys(f"{size:.4g}" for size in (min(sizes), max(sizes)))
            line += f": {' to '.join(limits)} {scales[0].unit} per pixel"
        labels_by_note = defaultdict(list)
        for frame in self.review_queue:
            if (reading := self.readings[frame]).reason not in self.failures:
                labels_by_note[reading.note].append(frame.label)
        notes = [
            f"{format_truncated_list(labels, MAX_LISTED_ITEMS)}: {note}."
            for note, labels in labels_by_note.items()
        ]
        return [f"{line}.", *notes, *self.skipped]


def run_ruler_learning(frame: FrameSource, marks: ArrayLike, length: float, unit: str) -> Steps[Ruler]:
    """Learn the ruler or scale bar on which a known distance is marked.

    Parameters
    ----------
    frame : FrameSource
    marks : (2, 2) array_like
        The (row, column) of two ticks, or of the ends of a bar.
    length : float
        The distance between the marks in `unit`.
    unit : str

    Raises
    ------
    FileError
        If `frame` cannot be read, or has no ruler or scale bar at `marks`.
    """

    def learn() -> Ruler:
        with add_path_to_errors(frame.path or frame.label):
            if reason := _get_exclusion_reason(frame):
                raise ShapefinderError(reason)
            return learn_ruler(frame.load(), marks, length, normalize_unit(unit))

    return rescale_progress(run_in_thread(learn), 0, 1, "Learning the ruler")


def run_ruler_reading(
    ruler: Ruler, frames: Sequence[FrameSource], threads: int | None = None
) -> Steps[ScaleBatch]:
    """Read `ruler` in each of `frames`, `threads` at a time, and continue past unreadable ones."""
    readings, failures = {}, []
    fractions: dict[FrameSource, float] = {}
    with open_thread_pool(partial(_read_frame, ruler), threads or count_cores(), fractions) as submit:
        futures = [submit(frame) for frame in frames]
        for index in iterate_completed(futures):
            if index is not None:
                try:
                    readings[index] = futures[index].result()
                except FileError as error:
                    readings[index] = RulerReading(reason=str(error))
                    failures.append(str(error))
            stage = f"Reading rulers, {len(readings)} of {len(frames)} images done"
            yield Progress(stage, len(readings) / len(frames))
    flagged = flag_outliers([readings[index] for index in range(len(frames))])
    return ScaleBatch(dict(zip(frames, flagged, strict=True)), tuple(sorted(set(failures))))


def run_file_ruler_reading(
    ruler: Ruler, paths: Iterable[PathName], channel: int | None = None, threads: int | None = None
) -> Steps[ScaleBatch]:
    """Call `run_ruler_reading` on every frame of the image files and directories in `paths`.

    `channel` is the only channel to read, from 0. By default a file that is neither grey nor RGB is read
    in its first channel.
    """
    paths = list(paths)
    listing = list_images(paths)
    skipped = tuple(listing.describe_skipped())
    if not listing.images:
        names = format_truncated_list(list(map(str, paths)))
        raise ShapefinderError(" ".join([f"{names}: no images there.", *skipped]))
    frames: list[FrameSource] = []
    for path in listing.images:
        yield Progress("Listing images", 0.0)
        frames += list_file_frames(path.absolute(), path.name, channel, default_channel=0)
    batch = yield from run_ruler_reading(ruler, frames, threads)
    return replace(batch, skipped=skipped)


def run_ruler_scaling(
    ruler: Ruler, dataset: Dataset, threads: int | None = None
) -> Steps[tuple[Dataset, ScaleBatch]]:
    """Read `ruler` in the photos of `dataset` that have specimens, and give those specimens its scale.

    The specimens of a declined photo keep the scale that they have, if any.
    """
    frames = {photo: get_frame_source(photo) for photo in dataset.photos if photo.specimens}
    batch = yield from run_ruler_reading(ruler, list(frames.values()), threads)
    photos = []
    for photo in dataset.photos:
        specimens = tuple(
            specimen.with_scale(
                resolve_scale(photo=batch.readings[frames[photo]].scale, specimen=specimen.get_scale())
            )
            for specimen in photo.specimens
        )
        photos.append(replace(photo, specimens=specimens))
    return replace(dataset, photos=tuple(photos)), batch


def _read_frame(ruler: Ruler, frame: FrameSource, report: ProgressCallback) -> RulerReading:
    with add_path_to_errors(frame.path or frame.label, "could not be searched"):
        if reason := _get_exclusion_reason(frame):
            return RulerReading(reason=reason)
        image = frame.load()
        report(Progress("", 0.5))  # Raises if the run was cancelled while the file was decoded.
        return ruler.read(image)


def _get_exclusion_reason(frame: FrameSource) -> str:
    """Return why no ruler can be read in `frame`, or else an empty string."""
    if (megapixels := prod(frame.shape) / 1e6) > _MAX_MEGAPIXELS:
        return f"the image has {megapixels:.0f} megapixels; a ruler is searched in at most {_MAX_MEGAPIXELS}"
    return describe_non_square_pixels(frame)
