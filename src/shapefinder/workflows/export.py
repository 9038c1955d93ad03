"""The export workflow."""

from collections.abc import Sequence
from dataclasses import replace

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count
from shapefinder.io.annotations import write_annotations
from shapefinder.io.errors import PathName
from shapefinder.io.scales import ScaleTable
from shapefinder.workflows.export_formats import CLIP_FORMATS, STREAMED_FORMAT_NAMES, get_export_format
from shapefinder.workflows.frame_times import resolve_dataset_times
from shapefinder.workflows.scales import resolve_dataset_scales


def run_export(
    dataset: Dataset,
    paths: Sequence[PathName],
    format_name: str | None = None,
    scales: Scale | ScaleTable | None = None,
    frame_rate: float | None = None,
) -> Steps[list[str]]:
    """Write a dataset's specimens, each with its resolved scale and time. Tracks get their kinematics.

    Parameters
    ----------
    dataset : Dataset
    paths : sequence of path
        The outputs. Each one's extension selects its format.
    format_name : str, optional
        The format to use instead.
    scales : Scale or ScaleTable, optional
        Overrides the specimens' scales.
    frame_rate : float, optional
        Frames a second. Overrides the photos' times.

    Returns
    -------
    list of str
        Messages that count the specimens, and say what was written or omitted, beyond `dataset.notes`.
    """
    yield Progress("Writing", 0)
    dataset, scale_messages = resolve_dataset_scales(resolve_dataset_times(dataset, frame_rate), scales)
    # Whoever trains on the file must not take an omitted specimen for background.
    photos = (replace(photo, complete=False) if photo.excluded else photo for photo in dataset.photos)
    dataset = replace(dataset, photos=tuple(photos))
    unreviewed_count = sum(specimen.review is ReviewStatus.UNREVIEWED for _, specimen in dataset.specimens())
    count = format_count(dataset.specimen_count, "specimen")
    messages = [f"{count}, {unreviewed_count} not reviewed." if unreviewed_count else f"{count}."]
    for index, path in enumerate(paths):
        yield Progress("Writing", index / len(paths))
        file_format = get_export_format(path, format_name)
        if file_format in CLIP_FORMATS or (file_format.name in STREAMED_FORMAT_NAMES and dataset.has_tracks):
            from shapefinder.workflows.clip_export import write_clips

            steps = write_clips(dataset, path, file_format)
            messages += yield from rescale_progress(steps, index / len(paths), (index + 1) / len(paths))
        else:
            messages += write_annotations(dataset, path, format_name)
    return [
        message for message in dict.fromkeys([*messages, *scale_messages]) if message not in dataset.notes
    ]
